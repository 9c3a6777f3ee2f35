"""How arrays and scalars enter a definition."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

quietly = np.errstate(all="ignore")
"""A decorator: NaN and Inf are results like any other."""


def wide(x: Array) -> Array:
    return np.asarray(x, np.float64)


def rounded(scalar: float, x: Array) -> float:
    """`scalar` in the compute dtype of `x`."""
    return float(scalar if np.asarray(x).dtype == np.float64 else np.float32(scalar))


def along(values: Array, axis: int, rank: int) -> Array:
    """One value for each index of `axis`, shaped to broadcast over the other axes."""
    return wide(values).reshape([np.size(values) if a == axis % rank else 1 for a in range(rank)])


def total(values: Array, axes: tuple[int, ...]) -> Array:
    """The sum, which keeps its axes. Along a slow axis NumPy adds one by one, so this takes its widest float."""
    return np.asarray(np.sum(values, axes, np.longdouble, keepdims=True), np.float64)
