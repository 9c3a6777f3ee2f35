"""The fully connected layer."""

from typing import NamedTuple

import numpy as np

from ._numbers import Array, quietly, total, wide
from .activation import Described, epilogue

_TERMS_AT_ONCE = 256


class LinearGradients(NamedTuple):
    dx: Array
    dw: Array
    dbias: Array


def product(a: Array, b: Array) -> Array:
    """`a @ b`. A long sum goes in parts, which are added in NumPy's widest float."""
    a, b = wide(a), wide(b)
    parts = (slice(first, first + _TERMS_AT_ONCE) for first in range(0, max(a.shape[-1], 1), _TERMS_AT_ONCE))
    return np.asarray(sum((a[..., part] @ b[..., part, :]).astype(np.longdouble) for part in parts), np.float64)


@quietly
def linear(
    x: Array,
    w: Array,
    /,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    activation: str | Described | None = None,
    allow_tf32: bool = False,
) -> Array:
    y = product(x, w.T)
    return epilogue(y if bias is None else y + wide(bias), residual, activation, x)


@quietly
def linear_backward(dy: Array, x: Array, w: Array, /, *, allow_tf32: bool = False) -> LinearGradients:
    rows = int(np.prod(x.shape[:-1]))
    gradients = wide(dy).reshape(rows, w.shape[0])
    dw = product(gradients.T, x.reshape(rows, w.shape[1]))
    return LinearGradients(product(dy, w), dw, total(gradients, (0,))[0])
