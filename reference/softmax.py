"""Softmax and its logarithm, with their gradients. A line with NaN or +Inf, or with nothing but -Inf, gives NaN."""

import numpy as np

from ._numbers import Array, quietly, total, wide


def _below_maximum(x: Array, axis: int) -> Array:
    return np.asarray(wide(x) - wide(x).max(axis, keepdims=True, initial=-np.inf))


@quietly
def softmax(x: Array, /, axis: int = -1) -> Array:
    powers = np.exp(_below_maximum(x, axis))
    return np.asarray(powers / total(powers, (axis,)))


@quietly
def log_softmax(x: Array, /, axis: int = -1) -> Array:
    shifted = _below_maximum(x, axis)
    return np.asarray(shifted - np.log(total(np.exp(shifted), (axis,))))


@quietly
def softmax_backward(dy: Array, y: Array, /, axis: int = -1) -> Array:
    return np.asarray(wide(y) * (wide(dy) - total(wide(dy) * wide(y), (axis,))))


@quietly
def log_softmax_backward(dy: Array, y: Array, /, axis: int = -1) -> Array:
    return np.asarray(wide(dy) - np.exp(wide(y)) * total(wide(dy), (axis,)))
