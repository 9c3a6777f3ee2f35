"""Pooling. Every window is listed position by position, and the gradients follow those lists back."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._numbers import Array, quietly, wide

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


class Maxima(NamedTuple):
    y: Array
    indices: Array


class _Taps(NamedTuple):
    """Along one axis, with a row for each window."""

    positions: Array
    is_inside: Array
    is_within_padding: Array


def _each(value: Any, count: int) -> list[Any]:
    return [value] * count if np.isscalar(value) else list(value)


def _sliding(extents: Sequence[int], window: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> list[_Taps]:
    per_axis = (
        _each(value, len(extents)) for value in (window, window if stride is None else stride, padding, dilation)
    )
    axes = []
    for n, size, step, pads, gap in zip(extents, *per_axis, strict=True):
        reach = (size - 1) * gap + 1
        if isinstance(pads, str):
            total = max((math.ceil(n / step) - 1) * step + reach - n, 0) if pads == "same" else 0
            pads = (total // 2, total - total // 2)
        before, after = _each(pads, 2)
        starts = list(range(-before, n + after - reach + 1, step))
        following = starts[-1] + step if starts else -before
        if ceil and following < n and following - step + reach < n + after:
            starts.append(following)
        positions = np.add.outer(starts, np.arange(size) * gap)
        axes.append(_Taps(positions, (positions >= 0) & (positions < n), positions < n + after))
    return axes


def _adaptive(extents: Sequence[int], size: Any) -> list[_Taps]:
    axes = []
    for n, wanted in zip(extents, _each(size, len(extents)), strict=True):
        edges = np.arange((wanted or n) + 1) * n
        starts, stops = edges[:-1] // (wanted or n), -(-edges[1:] // (wanted or n))
        positions = np.add.outer(starts, np.arange((stops - starts).max()))
        axes.append(_Taps(positions, positions < stops[:, None], positions < stops[:, None]))
    return axes


def _channels_first(array: Array, channel_axis: int) -> Array:
    return np.moveaxis(array, channel_axis, 1)


def _extents(shape: Sequence[int], channel_axis: int) -> list[int]:
    return [n for axis, n in enumerate(shape) if axis not in (0, channel_axis % len(shape))]


def _listed(axes: list[_Taps], extents: Sequence[int]) -> Iterator[tuple[Array, Array]]:
    """For each window and some of its taps, in order: the positions in the flattened plane, and which are real.

    Both have a last axis of taps. Few windows get many taps at a time.
    """
    count = math.prod(len(axis.positions) for axis in axes)
    taps = itertools.product(*(range(axis.positions.shape[1]) for axis in axes))
    while some := list(itertools.islice(taps, max(4096 // count, 1))):
        flat, is_real = np.zeros((), np.int64), np.ones((), bool)
        for axis, n, chosen in zip(axes, extents, np.transpose(some), strict=True):
            flat = flat[..., None, :] * n + axis.positions[:, chosen] if flat.ndim else axis.positions[:, chosen]
            is_real = is_real[..., None, :] & axis.is_inside[:, chosen] if is_real.ndim else axis.is_inside[:, chosen]
        yield np.where(is_real, flat, 0), is_real


def _flattened(x: Array) -> Array:
    return wide(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _scatter(plane: Array, flat: Array, values: Array) -> None:
    """Adds each value at its position in its own plane."""
    places: Any = (slice(None), slice(None), flat)
    np.add.at(plane, places, values)


@quietly
def _maxima(x: Array, axes: list[_Taps], channel_axis: int) -> Maxima:
    x = _channels_first(x, channel_axis)
    planes, shape = _flattened(x), (*x.shape[:2], *(len(axis.positions) for axis in axes))
    best, where = np.full(shape, -np.inf), np.full(shape, -1)
    for flat, is_real in _listed(axes, x.shape[2:]):
        taps = np.where(is_real, planes[:, :, flat], -np.inf)
        values = taps.max(axis=-1)  # NaN if there is one
        first = (is_real & ((taps == values[..., None]) | np.isnan(taps))).argmax(axis=-1, keepdims=True)
        wins = is_real.any(axis=-1) & ((where < 0) | (values > best) | (np.isnan(values) & ~np.isnan(best)))
        best = np.where(wins, values, best)
        where = np.where(wins, np.take_along_axis(flat[None, None], first, -1)[..., 0], where)
    return Maxima(np.moveaxis(best, 1, channel_axis), np.moveaxis(where, 1, channel_axis))


@quietly
def _to_maxima(dy: Array, x: Array, indices: Array | None, axes: list[_Taps], channel_axis: int) -> Array:
    indices = _maxima(x, axes, channel_axis).indices if indices is None else indices
    dy, x, indices = (_channels_first(array, channel_axis) for array in (wide(dy), x, indices))
    dx = np.zeros(_flattened(x).shape)
    for flat, is_real in _listed(axes, x.shape[2:]):
        _scatter(dx, flat, np.where(is_real & (indices[..., None] == flat), dy[..., None], 0))
    return np.moveaxis(dx.reshape(x.shape), 1, channel_axis)


def max_pool(
    x: Array,
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    channel_axis: int = 1,
) -> Array | Maxima:
    """The first maximum of each window's real elements, where NaN counts as the greatest."""
    found = _maxima(
        x, _sliding(_extents(x.shape, channel_axis), window, stride, padding, dilation, ceil_mode), channel_axis
    )
    return found if return_indices else found.y


def max_pool_backward(
    dy: Array,
    x: Array,
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    indices: Array | None = None,
    channel_axis: int = 1,
) -> Array:
    """Each window's gradient goes to its index, if that is one of the window's own positions."""
    axes = _sliding(_extents(x.shape, channel_axis), window, stride, padding, dilation, ceil_mode)
    return _to_maxima(dy, x, indices, axes, channel_axis)


def adaptive_max_pool(
    x: Array, /, size: int | Sequence[int | None], *, return_indices: bool = False, channel_axis: int = 1
) -> Array | Maxima:
    """Window `i` of `m` over `n` elements reaches from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`."""
    found = _maxima(x, _adaptive(_extents(x.shape, channel_axis), size), channel_axis)
    return found if return_indices else found.y


def adaptive_max_pool_backward(dy: Array, x: Array, /, *, indices: Array | None = None, channel_axis: int = 1) -> Array:
    axes = _adaptive(_extents(x.shape, channel_axis), _extents(dy.shape, channel_axis))
    return _to_maxima(dy, x, indices, axes, channel_axis)


def _counts(axes: list[_Taps], count_include_pad: bool) -> Array:
    along = [(axis.is_within_padding if count_include_pad else axis.is_inside).sum(axis=1) for axis in axes]
    return np.asarray(math.prod(np.ix_(*along)))


@quietly
def _means(x: Array, axes: list[_Taps], count_include_pad: bool, channel_axis: int) -> Array:
    x = _channels_first(x, channel_axis)
    planes = _flattened(x)
    sums = sum(np.where(is_real, planes[:, :, flat], 0).sum(axis=-1) for flat, is_real in _listed(axes, x.shape[2:]))
    return np.moveaxis(sums / _counts(axes, count_include_pad), 1, channel_axis)


@quietly
def _from_means(dy: Array, extents: list[int], axes: list[_Taps], count_include_pad: bool, channel_axis: int) -> Array:
    shares = _channels_first(wide(dy), channel_axis) / _counts(axes, count_include_pad)
    dx = np.zeros((*shares.shape[:2], math.prod(extents)))
    for flat, is_real in _listed(axes, extents):
        _scatter(dx, flat, np.where(is_real, shares[..., None], 0))
    return np.moveaxis(dx.reshape(*shares.shape[:2], *extents), 1, channel_axis)


def avg_pool(
    x: Array,
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channel_axis: int = 1,
) -> Array:
    """Each window's sum, over the number of its taps on real elements and, if asked, on the padding."""
    axes = _sliding(_extents(x.shape, channel_axis), window, stride, padding, dilation, ceil_mode)
    return _means(x, axes, count_include_pad, channel_axis)


def avg_pool_backward(
    dy: Array,
    /,
    x_shape: Sequence[int],
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channel_axis: int = 1,
) -> Array:
    extents = _extents(x_shape, channel_axis)
    axes = _sliding(extents, window, stride, padding, dilation, ceil_mode)
    return _from_means(dy, extents, axes, count_include_pad, channel_axis)


def adaptive_avg_pool(x: Array, /, size: int | Sequence[int | None], *, channel_axis: int = 1) -> Array:
    return _means(x, _adaptive(_extents(x.shape, channel_axis), size), False, channel_axis)


def adaptive_avg_pool_backward(dy: Array, /, x_shape: Sequence[int], *, channel_axis: int = 1) -> Array:
    extents = _extents(x_shape, channel_axis)
    return _from_means(dy, extents, _adaptive(extents, _extents(dy.shape, channel_axis)), False, channel_axis)
