"""Convolution, linear layers and PReLU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pyhipdnn._torch_operators.definitions.parts import along, cast, epilogue, moved, pinned, wide


def _usual(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    """As (N, C, ...)."""
    x = moved(x if x.dim() == problem.w.rank else x[None], problem.channel_axis, 1)
    return pinned(x) if options["padding"] == "same" and max(problem.stride) > 1 else x


def _finished(problem: Any, y: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    y = moved(_with_wider_bias(y, bias, 1), 1, problem.channel_axis)
    return epilogue(problem, y if y.dim() == problem.x.rank else y[0], residual)


def _own_bias(bias: Tensor | None, x: Tensor) -> Tensor | None:
    """PyTorch's products take only one of x's dtype, in which the gradient of a wider one could overflow."""
    return None if bias is None or bias.dtype != x.dtype else bias if bias.dim() == 1 else bias.flatten()


def _with_wider_bias(y: Tensor, bias: Tensor | None, axis: int) -> Tensor:
    if bias is None or bias.dtype == y.dtype:
        return y
    return cast((widened := wide(y)) + along(bias, [axis], widened), y.dtype)


def _padded(x: Tensor, pairs: list[tuple[int, int]], mode: str) -> Tensor:
    if mode in ("zeros", "reflect", "replicate"):
        return functional.pad(x, [n for pair in reversed(pairs) for n in pair], "constant" if mode == "zeros" else mode)
    for axis, (before, after) in enumerate(pairs, 2):
        head, tail = (after, before) if mode == "circular" else (before, after)
        first, last = x.narrow(axis, 0, head), x.narrow(axis, x.shape[axis] - tail, tail)
        x = torch.cat([last, x, first] if mode == "circular" else [first.flip(axis), x, last.flip(axis)], axis)
    return x


def conv(problem: Any, options: dict[str, Any], x: Tensor, w: Tensor, bias: Any, residual: Any) -> Tensor:
    x, padding = _usual(problem, options, x), [before for before, _ in problem.padding]
    if problem.padding_mode != "zeros" or any(before != after for before, after in problem.padding):
        x, padding = _padded(x, problem.padding, problem.padding_mode), [0] * len(padding)
    function = getattr(functional, f"conv{len(padding)}d")
    y = function(x, w, _own_bias(bias, x), problem.stride, padding, problem.dilation, problem.groups)
    return _finished(problem, y, bias, residual)


def conv_transpose(problem: Any, options: dict[str, Any], x: Tensor, w: Tensor, bias: Any, residual: Any) -> Tensor:
    x, padding, extras = _usual(problem, options, x), [before for before, _ in problem.padding], problem.output_padding
    function = getattr(functional, f"conv_transpose{len(padding)}d")
    if all(before == after for before, after in problem.padding):
        y = function(x, w, _own_bias(bias, x), problem.stride, padding, extras, problem.groups, problem.dilation)
    else:
        y = function(x, w, _own_bias(bias, x), problem.stride, 0, extras, problem.groups, problem.dilation)
        y = y[(..., *(slice(before, -after or None) for before, after in problem.padding))]
    return _finished(problem, y, bias, residual)


def linear(problem: Any, options: dict[str, Any], x: Tensor, w: Tensor, bias: Any, residual: Any) -> Tensor:
    y = _with_wider_bias(functional.linear(x, w, _own_bias(bias, x)), bias, x.dim() - 1)
    return epilogue(problem, y, residual)


def prelu(problem: Any, options: dict[str, Any], x: Tensor, weight: Tensor) -> Tensor:
    slopes = along(weight, [] if problem.is_shared else [problem.channel_axis], wide(x))
    return torch.where(x > 0, x, cast(slopes * x, x.dtype))
