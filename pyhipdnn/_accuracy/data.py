"""Inputs on which faults show. Each is a short block of values that is repeated over its tensor."""

import math
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pyhipdnn._accuracy.base import Floats, accuracy_of
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor, numpy_dtype

Data = Literal["ordinary", "extreme", "sweep"]

PERIOD = 32749
"""A prime, so that no usual stride, tile or power of two maps the data onto itself."""
SWEEP_SIZE = 2**16
"""From this size on, a swept input can hold every 16-bit value."""
LONGEST_LINE_WITH_NAN = 2000
"""Extreme values repeat with the period. They would spoil nearly every longer sum, and leave nothing to compare."""

NOT_FINITE = [math.nan, math.inf, -math.inf]
_HUGE = {"float32": 1.8e16, "float64": 1e40}
"""A window's sum of such squares is finite. In float64 the reference must not overflow or underflow either."""


def limits_of(dtype: str) -> Any:
    return ml_dtypes.finfo(numpy_dtype(dtype))  # type: ignore[no-untyped-call]


def block(problem: Problem, name: str, data: Data, rng: np.random.Generator) -> NDArray[Any]:
    """Values for the input called `name`, in its dtype."""
    tensor, accuracy = getattr(problem, name), accuracy_of(problem)
    if data == "sweep" and name == accuracy.swept_input():
        return _sweep(tensor, rng)
    values = accuracy.ordinary(name, min(max(tensor.size, 1), PERIOD), rng)
    if data == "extreme":
        specials = rng.permutation(accuracy.extreme(name))[: len(values) // 3 + 1]
        values = values + offset if (offset := accuracy.extreme_offset(name)) else values
        values[rng.choice(len(values), len(specials), replace=False)] = specials
    with np.errstate(over="ignore"):
        return values.astype(numpy_dtype(tensor.dtype))


def in_memory_order(values: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    """A block that gives the tensor these values, for data that must suit their positions."""
    directions = tuple(slice(None, None if stride else 1, -1 if stride < 0 else 1) for stride in tensor.strides)
    return values[directions].transpose(tensor.order).ravel() if values.size else np.zeros(1)


def signed(count: int, rng: np.random.Generator, low: float = 2**-8, high: float = 2) -> Floats:
    """Values of both signs, with magnitudes between `low` and `high`."""
    signs: Floats = rng.choice((-1.0, 1.0), count)
    return signs * rng.uniform(low, high, count)


def tiny_values(tensor: Tensor) -> list[float]:
    limits = limits_of(tensor.dtype)
    return [0.0, -0.0, float(limits.smallest_normal), -float(limits.smallest_subnormal)]


def huge_value(tensor: Tensor) -> float:
    return min(float(limits_of(tensor.dtype).max), _HUGE[tensor.compute_dtype])


def wide_range(tensor: Tensor) -> list[float]:
    """Finite values of every size."""
    return [*tiny_values(tensor), huge_value(tensor), -huge_value(tensor), 300.0, -300.0, 1e4, 1e-4]


def _sweep(tensor: Tensor, rng: np.random.Generator) -> NDArray[Any]:
    """Bit patterns evenly spread over the dtype: all of them in 16 bits."""
    if tensor.dtype == "float64":  # the reference has no wider type, so this stays clear of the ends of the range
        return np.ldexp(rng.uniform(-2, 2, tensor.size), rng.integers(-200, 200, tensor.size))
    bits, word = 8 * tensor.itemsize, np.dtype(f"u{tensor.itemsize}")
    count = min(tensor.size, 2**bits)
    step = 2**bits // count
    patterns = np.arange(count, dtype=np.uint64) * np.uint64(step) + rng.integers(step, size=count, dtype=np.uint64)
    return rng.permutation(patterns).astype(word).view(numpy_dtype(tensor.dtype))
