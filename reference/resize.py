"""Resizing, one spatial axis after the other, and its gradient."""

from collections.abc import Iterator, Sequence

import numpy as np

from ._numbers import Array, along, quietly, wide


def _taps(extent: int, size: int, mode: str, coordinates: str) -> Iterator[tuple[Array, Array]]:
    """For each element of the result, an element of x and its weight. Coordinates are fractions, so ties are exact."""
    index = np.arange(size, dtype=np.int64)
    above, below = {
        "half_pixel": ((2 * index + 1) * extent - size, 2 * size),
        "align_corners": (index * (extent - 1), max(size - 1, 1)),
        "asymmetric": (index * extent, size),
    }[coordinates]
    floor, rest = np.divmod(np.clip(above, 0, (extent - 1) * below), below)
    if mode == "nearest":
        yield floor + ((2 * rest >= below) & (coordinates != "asymmetric")), np.ones(size)
    else:
        yield floor, (below - rest) / below
        yield floor + (rest > 0), rest / below


def _weighted(values: Array, weights: Array, axis: int) -> Array:
    """A weight of 0 lets nothing through, not even NaN."""
    factors = along(weights, axis, values.ndim)
    return np.where(factors > 0, factors * values, 0.0)


def _spatial_axes(x: Array, channel_axis: int) -> list[int]:
    return [axis for axis in range(1, x.ndim) if axis != channel_axis % x.ndim]


@quietly
def resize(
    x: Array,
    /,
    size: int | Sequence[int],
    *,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    channel_axis: int = 1,
) -> Array:
    y, axes = wide(x), _spatial_axes(x, channel_axis)
    for axis, length in zip(axes, np.broadcast_to(size, len(axes)).tolist(), strict=True):
        taps = _taps(x.shape[axis], length, mode, coordinates)
        y = np.sum([_weighted(y.take(sources, axis), weights, axis) for sources, weights in taps], axis=0)
    return y


@quietly
def resize_backward(
    dy: Array,
    /,
    x_shape: Sequence[int],
    *,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    channel_axis: int = 1,
) -> Array:
    dx = wide(dy)
    for axis in _spatial_axes(dy, channel_axis):
        sums = np.zeros((*dx.shape[:axis], x_shape[axis], *dx.shape[axis + 1 :]))
        for sources, weights in _taps(x_shape[axis], dy.shape[axis], mode, coordinates):
            np.add.at(sums, (*[slice(None)] * axis, sources), _weighted(dx, weights, axis))  # type: ignore[arg-type]
        dx = sums
    return dx
