"""Pooling and resizing. PyTorch's own layer serves where it means the same, since it exports as one node."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn._torch_operators.definitions.parts import along, cast, moved, pinned, wide


def _usual(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    """For sliding windows, as (N, C, ...)."""
    follows_lengths = options["padding"] == "same" and max(problem.stride) > 1
    return moved(pinned(x) if follows_lengths or not _is_pytorchs(problem) else x, problem.channel_axis, 1)


def _is_pytorchs(problem: Any) -> bool:
    axes = zip(problem.windows, problem.window, strict=True)
    return all(w.before == w.after <= taps // 2 and w.dilation == 1 and taps <= w.extent for w, taps in axes)


def _sliding(problem: Any, name: str, x: Tensor, **keywords: Any) -> Any:
    function, padding = getattr(functional, f"{name}{len(problem.window)}d"), [w.before for w in problem.windows]
    return function(x, problem.window, problem.stride, padding, ceil_mode=problem.ceil_mode, **keywords)


def _sizes(given: Any, x: Tensor) -> list[Any]:
    each = given if isinstance(given, Sequence) else [given] * (x.dim() - 2)
    return [extent if size is None else size for size, extent in zip(each, x.shape[2:], strict=True)]


def _taps(windows: Windows) -> Any:
    """A row of positions for each fixed window. Some may lie outside the array."""
    starts = np.arange(windows.number) * windows.advance - windows.before
    return starts[:, None] + np.arange(0, windows.span, windows.dilation)


def _table(values: Any, x: Tensor) -> Tensor:
    return torch.tensor(values.tolist(), device=x.device)


def _searched(problem: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    positions = np.zeros((1, 1), np.int64)
    for windows in problem.windows:
        taps = _taps(windows)
        is_inside = (taps >= 0) & (taps < windows.extent)
        # A tap on padding repeats the window's first element, which changes neither the maximum nor its place.
        taps = np.where(is_inside, taps, np.take_along_axis(taps, is_inside.argmax(1)[:, None], 1))
        positions = positions[:, None, :, None] * windows.extent + taps[None, :, None, :]
        positions = positions.reshape(len(positions) * len(taps), -1)
    table, numbers = _table(positions, x), [windows.number for windows in problem.windows]
    y, tap = x.flatten(2)[:, :, table].max(-1)
    indices = table[torch.arange(len(positions), device=x.device), tap]
    return y.reshape(*x.shape[:2], *numbers), indices.reshape(*x.shape[:2], *numbers)


def _pooled(problem: Any, found: Any) -> Any:
    each = found if isinstance(found, tuple) else (found,)
    return tuple(moved(y, 1, problem.channel_axis) for y in each[: 1 + problem.return_indices])


def max_pool(problem: Any, options: dict[str, Any], x: Tensor) -> Any:
    x = _usual(problem, options, x)
    if _is_pytorchs(problem):
        return _pooled(problem, _sliding(problem, "max_pool", x, return_indices=problem.return_indices))
    return _pooled(problem, _searched(problem, x))


def adaptive_max_pool(problem: Any, options: dict[str, Any], x: Tensor) -> Any:
    x, function = moved(x, problem.channel_axis, 1), getattr(functional, f"adaptive_max_pool{x.dim() - 2}d")
    return _pooled(problem, function(x, _sizes(options["size"], x), problem.return_indices))


def _averaged_along(problem: Any, x: Tensor, axis: int) -> Tensor:
    taps = _taps(windows := problem.windows[axis - 2])
    is_inside = (taps >= 0) & (taps < windows.extent)
    counts = (taps < windows.extent + windows.after if problem.count_include_pad else is_inside).sum(1)
    values = moved(x, axis, x.dim() - 1)[..., _table(taps.clip(0, windows.extent - 1), x)]
    return moved(torch.where(_table(is_inside, x), values, 0).sum(-1) / _table(counts, x), x.dim() - 1, axis)


def avg_pool(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    y = _usual(problem, options, wide(x))
    # On a GPU, PyTorch's gradient of a padded average in channels-last has been wrong.
    if _is_pytorchs(problem):
        y = _sliding(problem, "avg_pool", y.contiguous(), count_include_pad=problem.count_include_pad)
    else:
        y = functools.reduce(functools.partial(_averaged_along, problem), range(2, y.dim()), y)
    return cast(moved(y, 1, problem.channel_axis), x.dtype)


def adaptive_avg_pool(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    x, function = moved(x, problem.channel_axis, 1), getattr(functional, f"adaptive_avg_pool{x.dim() - 2}d")
    return moved(function(x, _sizes(options["size"], x)), 1, problem.channel_axis)


def _resized_along(problem: Any, x: Tensor, axis: int, size: Any) -> Tensor:
    """Positions are whole fractions, since PyTorch's rounded scale takes other elements for some lengths."""
    index, extent = torch.arange(size, device=x.device), x.shape[axis]
    size = index[-1] + 1  # as a tensor, which every tracer can follow
    if problem.coordinates == "half_pixel":
        numerators, denominator = (2 * index + 1) * extent - size, 2 * size
    elif problem.coordinates == "align_corners":
        numerators, denominator = index * (extent - 1), (size - 1).clamp(min=1)
    else:
        numerators, denominator = index * extent, size
    numerators = torch.minimum(numerators.clamp(min=0), (extent - 1) * denominator)
    lower, rest = numerators // denominator, numerators % denominator
    if problem.mode == "nearest":
        return x.index_select(axis, lower if problem.coordinates == "asymmetric" else lower + (2 * rest >= denominator))
    share = along(rest, [axis], first := x.index_select(axis, lower)) / denominator
    return torch.where(share > 0, first * (1 - share) + x.index_select(axis, lower + (rest > 0)) * share, first)


def resize(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    y = moved(wide(x), problem.channel_axis, 1)
    sizes, is_cornered = _sizes(options["size"], y), problem.coordinates == "align_corners"
    if problem.mode == "linear" and problem.coordinates != "asymmetric":
        mode = ("linear", "bilinear", "trilinear")[len(sizes) - 1]
        y = functional.interpolate(y, sizes, mode=mode, align_corners=is_cornered)
    elif problem.mode == "nearest" and not is_cornered and all(map(_is_doubled, y.shape[2:], sizes)):
        y = functional.interpolate(y, sizes)
    else:
        for axis, size in enumerate(sizes, 2):
            y = _resized_along(problem, y, axis, size)
    return cast(moved(y, 1, problem.channel_axis), x.dtype)


def _is_doubled(extent: Any, size: Any) -> bool:
    """For every input that the trace may get."""
    return not torch._C._is_tracing() and statically_known_true(size == 2 * extent)
