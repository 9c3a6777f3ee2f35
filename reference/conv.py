"""Convolution, one filter tap at a time:

    y[n, k, o] = sum over c and r of w[k, c, r] * x[n, channel c of k's group, o * stride - before + r * dilation]

`x` is 0 beyond its borders. The policy keywords choose among engines, so here they change nothing.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ._numbers import Array, along, quietly, wide
from .activation import Described, epilogue

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
_Index = tuple[Any, ...]


def _per_axis(value: Any, count: int) -> list[Any]:
    return [int(value)] * count if isinstance(value, int | np.integer) else list(value)


class _Correlation:
    """How filters of spatial shape `taps` slide over an image of spatial shape `extents`."""

    def __init__(
        self, extents: Sequence[int], taps: Sequence[int], stride: PerAxis, padding: Padding, dilation: PerAxis
    ) -> None:
        count = len(taps)
        self.extents, self.taps = tuple(extents), tuple(taps)
        self.strides, self.dilations = _per_axis(stride, count), _per_axis(dilation, count)
        self.reaches = [d * (n - 1) + 1 for d, n in zip(self.dilations, taps, strict=True)]
        if isinstance(padding, str):
            axes = zip(extents, self.strides, self.reaches, strict=True)
            same = [max((-(-n // s) - 1) * s + reach - n, 0) for n, s, reach in axes]
            padding = [(total // 2, total - total // 2) for total in {"same": same, "valid": [0] * count}[padding]]
        self.padding = [_per_axis(pair, 2) for pair in _per_axis(padding, count)]

    @property
    def outputs(self) -> tuple[int, ...]:
        axes = zip(self.extents, self.padding, self.reaches, self.strides, strict=True)
        return tuple((n + sum(pair) - reach) // s + 1 for n, pair, reach, s in axes)

    def meetings(self) -> Iterator[tuple[_Index, _Index, _Index]]:
        """For each tap: its index, the outputs for which it lies inside the image, and the pixels under it."""
        for tap in np.ndindex(self.taps):
            outputs, pixels = [], []
            for axis, count in enumerate(self.outputs):
                stride, origin = self.strides[axis], tap[axis] * self.dilations[axis] - self.padding[axis][0]
                first = max(-(origin // stride), 0)
                stop = max(min((self.extents[axis] - 1 - origin) // stride + 1, count), first)
                outputs.append(slice(first, stop))
                pixels.append(slice(origin + first * stride, origin + stop * stride, stride))
            yield (..., *tap), (..., *outputs), (..., *pixels)

    def patches(self, x: Array, groups: int) -> Iterator[tuple[_Index, Array]]:
        """For each tap: its index, and what it multiplies as (N, groups, channels, outputs)."""
        for tap, outputs, pixels in self.meetings():
            patch = np.zeros((*x.shape[:2], *self.outputs))
            patch[outputs] = x[pixels]
            yield tap, _grouped(patch, groups)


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
    dilation: PerAxis = 1,
    groups: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """`activation(x * w + bias + residual)`, where `*` is cross-correlation."""
    geometry = _Correlation(x.shape[2:], w.shape[2:], stride, padding, dilation)
    y, filters = np.zeros((x.shape[0], w.shape[0], *geometry.outputs)), _grouped_filters(wide(w), groups)
    for tap, patch in geometry.patches(wide(x), groups):
        y += (filters[tap].copy() @ patch).reshape(y.shape)
    if bias is not None:
        y += along(bias, 1, y.ndim)
    return epilogue(y, residual, activation, x)


@quietly
def conv_backward_data(
    dy: Array,
    w: Array,
    /,
    x_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The gradient of `conv` with respect to its input."""
    geometry = _Correlation(x_shape[2:], w.shape[2:], stride, padding, dilation)
    dx, filters, responses = np.zeros(x_shape), _grouped_filters(wide(w), groups), _grouped(wide(dy), groups)
    for tap, outputs, pixels in geometry.meetings():
        dx[pixels] += (filters[tap].copy().mT @ responses).reshape(*x_shape[:2], *dy.shape[2:])[outputs]
    return dx


@quietly
def conv_backward_weight(
    dy: Array,
    x: Array,
    /,
    w_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The gradient of `conv` with respect to its filters."""
    geometry = _Correlation(x.shape[2:], w_shape[2:], stride, padding, dilation)
    dw, responses = _grouped_filters(np.zeros(w_shape), groups), _grouped(wide(dy), groups)
    for tap, patch in geometry.patches(wide(x), groups):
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
    output_padding: PerAxis = 0,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
) -> Array:
    """The adjoint of `conv`, plus `bias`. With `padding="same"` each axis grows by exactly its stride."""
    count = x.ndim - 2
    extents = [n * s for n, s in zip(x.shape[2:], _per_axis(stride, count), strict=True)]
    if not (isinstance(padding, str) and padding == "same"):
        g = _Correlation(extents, w.shape[2:], stride, padding, dilation)
        axes = zip(x.shape[2:], g.strides, g.reaches, g.padding, _per_axis(output_padding, count), strict=True)
        extents = [(n - 1) * s + reach - sum(pair) + extra for n, s, reach, pair, extra in axes]
    shape = (x.shape[0], w.shape[1] * groups, *extents)
    y = conv_backward_data(x, w, shape, stride=stride, padding=padding, dilation=dilation, groups=groups)
    return y if bias is None else np.asarray(y + along(bias, 1, y.ndim))
