"""Convolution, linear layers and PReLU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyhipdnn._torch_operators.definitions.parts import along, cast, epilogue, fix_lengths, moved, wide

_NUMPY_MODES: dict[str, Any] = {"circular": "wrap", "symmetric": "symmetric"}


def _usual(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    """As (N, C, ...)."""
    x = moved(x if x.dim() == problem.w.rank else x[None], problem.channel_axis, 1)
    if options["padding"] == "same" and max(problem.stride) > 1:
        fix_lengths(x.shape[2:])
    return x


def _finished(problem: Any, y: Tensor, residual: Tensor | None) -> Tensor:
    y = moved(y, 1, problem.channel_axis)
    return epilogue(problem, y if y.dim() == problem.x.rank else y[0], residual)


def _flat(bias: Tensor | None, x: Tensor) -> Tensor | None:
    return None if bias is None else cast(bias if bias.dim() == 1 else bias.flatten(), x.dtype)


def _padded(x: Tensor, pairs: list[tuple[int, int]], mode: str) -> Tensor:
    if mode in ("zeros", "reflect", "replicate"):
        return functional.pad(x, [n for pair in reversed(pairs) for n in pair], "constant" if mode == "zeros" else mode)
    for axis, (n, pair) in enumerate(zip(fix_lengths(x.shape[2:]), pairs, strict=True), 2):
        x = x.index_select(axis, torch.tensor(np.pad(np.arange(n), pair, _NUMPY_MODES[mode]).tolist(), device=x.device))
    return x


def conv(problem: Any, options: dict[str, Any], x: Tensor, w: Tensor, bias: Any, residual: Any) -> Tensor:
    x, padding = _usual(problem, options, x), [before for before, _ in problem.padding]
    if problem.padding_mode != "zeros" or any(before != after for before, after in problem.padding):
        x, padding = _padded(x, problem.padding, problem.padding_mode), [0] * len(padding)
    function = getattr(functional, f"conv{len(padding)}d")
    y = function(x, w, _flat(bias, x), problem.stride, padding, problem.dilation, problem.groups)
    return _finished(problem, y, residual)


def conv_transpose(problem: Any, options: dict[str, Any], x: Tensor, w: Tensor, bias: Any, residual: Any) -> Tensor:
    x, padding, extras = _usual(problem, options, x), [before for before, _ in problem.padding], problem.output_padding
    function = getattr(functional, f"conv_transpose{len(padding)}d")
    if all(before == after for before, after in problem.padding):
        y = function(x, w, _flat(bias, x), problem.stride, padding, extras, problem.groups, problem.dilation)
    else:
        y = function(x, w, _flat(bias, x), problem.stride, 0, extras, problem.groups, problem.dilation)
        y = y[(..., *(slice(before, -after or None) for before, after in problem.padding))]
    return _finished(problem, y, residual)


def linear(problem: Any, options: dict[str, Any], x: Tensor, w: Tensor, bias: Any, residual: Any) -> Tensor:
    return epilogue(problem, functional.linear(x, w, _flat(bias, x)), residual)


def prelu(problem: Any, options: dict[str, Any], x: Tensor, weight: Tensor) -> Tensor:
    slopes = along(weight, [] if problem.is_shared else [problem.channel_axis], wide(x))
    return torch.where(x > 0, x, cast(slopes * x, x.dtype))
