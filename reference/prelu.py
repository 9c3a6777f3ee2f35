"""The leaky ReLU whose slopes are learned."""

from typing import NamedTuple

import numpy as np

from ._numbers import Array, along, quietly, total, wide


class PReLUGradients(NamedTuple):
    dx: Array
    dweight: Array


def _slopes(weight: Array, x: Array, channel_axis: int) -> Array:
    return wide(weight).reshape(()) if weight.size == 1 else along(weight, channel_axis, x.ndim)


@quietly
def prelu(x: Array, weight: Array, /, *, channel_axis: int = 1) -> Array:
    return np.where(wide(x) > 0, wide(x), _slopes(weight, x, channel_axis) * wide(x))


@quietly
def prelu_backward(dy: Array, x: Array, weight: Array, /, *, channel_axis: int = 1) -> PReLUGradients:
    dy, x = wide(dy), wide(x)
    dx = np.where(np.isnan(x), np.nan, np.where(x > 0, dy, _slopes(weight, x, channel_axis) * dy))
    others = tuple(axis for axis in range(x.ndim) if weight.size == 1 or axis != channel_axis % x.ndim)
    return PReLUGradients(dx, total(np.where(x > 0, 0.0, dy * x), others).reshape(weight.shape))
