"""Convolution, one filter tap at a time:

    y[n, k, o] = sum over c and r of w[k, c, r] * x[n, channel c of k's group, o * stride - before + r * dilation]

Beyond its borders `x` is what `padding_mode` says.
The policy keywords choose among engines, so here they change nothing.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._numbers import Array, along, quietly, wide
from .activation import Described, epilogue

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
_Index = tuple[Any, ...]
_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap", "symmetric": "symmetric"}


def _per_axis(value: Any, count: int) -> list[Any]:
    return [int(value)] * count if isinstance(value, int | np.integer) else list(value)


class _Axes(NamedTuple):
    """Between the caller's axes and (N, C, ...)."""

    is_batched: bool
    channel_axis: int

    def usual(self, images: Array) -> Array:
        return np.moveaxis(wide(images) if self.is_batched else wide(images)[None], self.channel_axis, 1)

    def usual_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        lengths = [*[1] * (not self.is_batched), *shape]
        channels = lengths.pop(self.channel_axis)
        return (lengths[0], channels, *lengths[1:])

    def own(self, images: Array) -> Array:
        moved = np.moveaxis(images, 1, self.channel_axis)
        return moved if self.is_batched else np.asarray(moved[0])


class _Correlation:
    """How filters of spatial shape `taps` slide over an image of spatial shape `extents`."""

    def __init__(
        self, extents: Sequence[int], taps: Sequence[int], stride: PerAxis, padding: Padding, dilation: PerAxis,
        mode: str = "zeros",
    ) -> None:  # fmt: skip
        count = len(taps)
        self.extents, self.taps = tuple(extents), tuple(taps)
        self.strides, self.dilations = _per_axis(stride, count), _per_axis(dilation, count)
        self.reaches = [d * (n - 1) + 1 for d, n in zip(self.dilations, taps, strict=True)]
        if isinstance(padding, str):
            axes = zip(extents, self.strides, self.reaches, strict=True)
            same = [max((-(-n // s) - 1) * s + reach - n, 0) for n, s, reach in axes]
            totals = {"same": same, "valid": [0] * count, "full": [2 * reach - 2 for reach in self.reaches]}[padding]
            padding = [(total // 2, total - total // 2) for total in totals]
        self.padding = [_per_axis(pair, 2) for pair in _per_axis(padding, count)]
        self.copied: Any = None
        """With another mode than zeros, the pixels that the padded image takes. It is then the image."""
        if mode != "zeros":
            pairs = zip(extents, self.padding, strict=True)
            lines = [np.pad(np.arange(n), pair, _NUMPY_MODES[mode]) for n, pair in pairs]
            self.copied, self.extents, self.padding = (..., *np.ix_(*lines)), tuple(map(len, lines)), [[0, 0]] * count

    @property
    def outputs(self) -> tuple[int, ...]:
        axes = zip(self.extents, self.padding, self.reaches, self.strides, strict=True)
        return tuple((n + sum(pair) - reach) // s + 1 for n, pair, reach, s in axes)

    def meetings(self, counts: Sequence[int]) -> Iterator[tuple[_Index, _Index, _Index]]:
        """For each tap: its index, those of so many outputs for which it lies inside the image, and their pixels."""
        for tap in np.ndindex(self.taps):
            outputs, pixels = [], []
            for axis, count in enumerate(counts):
                stride, origin = self.strides[axis], tap[axis] * self.dilations[axis] - self.padding[axis][0]
                first = max(-(origin // stride), 0)
                stop = max(min((self.extents[axis] - 1 - origin) // stride + 1, count), first)
                outputs.append(slice(first, stop))
                pixels.append(slice(origin + first * stride, origin + stop * stride, stride))
            yield (..., *tap), (..., *outputs), (..., *pixels)

    def patches(self, x: Array, groups: int) -> Iterator[tuple[_Index, Array]]:
        """For each tap: its index, and what it multiplies as (N, groups, channels, outputs)."""
        x = x[self.copied] if self.copied else x
        for tap, outputs, pixels in self.meetings(self.outputs):
            patch = np.zeros((*x.shape[:2], *self.outputs))
            patch[outputs] = x[pixels]
            yield tap, _grouped(patch, groups)

    def spread(self, dy: Array, w: Array, shape: Sequence[int], groups: int) -> Array:
        """The adjoint, which gives images of `shape`."""
        dx, filters = np.zeros((*shape[:2], *self.extents)), _grouped_filters(wide(w), groups)
        responses = _grouped(dy, groups)
        for tap, outputs, pixels in self.meetings(dy.shape[2:]):
            dx[pixels] += (filters[tap].copy().mT @ responses).reshape(*shape[:2], *dy.shape[2:])[outputs]
        if not self.copied:
            return dx
        np.add.at(folded := np.zeros(shape), self.copied, dx)
        return folded


def _grouped(x: Array, groups: int) -> Array:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _grouped_filters(w: Array, groups: int) -> Array:
    return w.reshape(groups, w.shape[0] // groups, *w.shape[1:])


@quietly
def conv(
    x: Array,
    w: Array,
    /,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    activation: str | Described | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """`activation(x * w + bias + residual)`, where `*` is cross-correlation."""
    axes = _Axes(x.ndim == w.ndim, channel_axis)
    images = axes.usual(x)
    geometry = _Correlation(images.shape[2:], w.shape[2:], stride, padding, dilation, padding_mode)
    y, filters = np.zeros((len(images), w.shape[0], *geometry.outputs)), _grouped_filters(wide(w), groups)
    for tap, patch in geometry.patches(images, groups):
        y += (filters[tap].copy() @ patch).reshape(y.shape)
    return epilogue(axes.own(y if bias is None else y + along(bias, 1, y.ndim)), residual, activation, x)


@quietly
def conv_backward_data(
    dy: Array,
    w: Array,
    /,
    x_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The gradient of `conv` with respect to its input."""
    axes = _Axes(dy.ndim == w.ndim, channel_axis)
    shape = axes.usual_shape(x_shape)
    geometry = _Correlation(shape[2:], w.shape[2:], stride, padding, dilation, padding_mode)
    return axes.own(geometry.spread(axes.usual(dy), w, shape, groups))


@quietly
def conv_backward_weight(
    dy: Array,
    x: Array,
    /,
    w_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The gradient of `conv` with respect to its filters."""
    axes = _Axes(x.ndim == len(w_shape), channel_axis)
    images = axes.usual(x)
    geometry = _Correlation(images.shape[2:], w_shape[2:], stride, padding, dilation, padding_mode)
    dw, responses = _grouped_filters(np.zeros(w_shape), groups), _grouped(axes.usual(dy), groups)
    for tap, patch in geometry.patches(images, groups):
        for response, image in zip(responses, patch, strict=True):
            dw[tap] += response @ image.mT
    return dw.reshape(w_shape)


@quietly
def conv_transpose(
    x: Array,
    w: Array,
    /,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    activation: str | Described | None = None,
    output_padding: PerAxis = 0,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """`activation(adjoint of conv + bias + residual)`. With `padding="same"` each axis grows by exactly its stride."""
    axes, count = _Axes(x.ndim == w.ndim, channel_axis), w.ndim - 2
    batch, _, *given = axes.usual_shape(x.shape)
    extents = [n * s for n, s in zip(given, _per_axis(stride, count), strict=True)]
    if not (isinstance(padding, str) and padding == "same"):
        g = _Correlation(extents, w.shape[2:], stride, padding, dilation)
        each = zip(given, g.strides, g.reaches, g.padding, _per_axis(output_padding, count), strict=True)
        extents = [(n - 1) * s + reach - sum(pair) + extra for n, s, reach, pair, extra in each]
    geometry = _Correlation(extents, w.shape[2:], stride, padding, dilation)
    y = geometry.spread(axes.usual(x), w, (batch, w.shape[1] * groups, *extents), groups)
    return epilogue(axes.own(y if bias is None else y + along(bias, 1, y.ndim)), residual, activation, x)
