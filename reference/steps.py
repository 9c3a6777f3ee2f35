"""The steps that only graphs have. They are no part of the public interface."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._numbers import Array, quietly, total, wide
from .activation import activate
from .linear import product
from .norm import Normalised, NormGradients, average, axis_gradients, per_position, statistics

_LARGEST_ANGLE = 2.0**45


def _angle(x: Array) -> Array:
    return np.where(np.abs(x) > _LARGEST_ANGLE, np.nan, x)


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "reciprocal", "ceil", "floor", "add")},
    **{name: getattr(np, name) for name in ("logical_not", "logical_and", "logical_or")},
    **{"neg": np.negative, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"max_op": np.maximum, "min_op": np.minimum, "cmp_eq": np.equal, "cmp_neq": np.not_equal},
    **{"cmp_gt": np.greater, "cmp_ge": np.greater_equal, "cmp_lt": np.less, "cmp_le": np.less_equal},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, [float]),
    "sin": lambda x: np.sin(_angle(x)),
    "tan": lambda x: np.tan(_angle(x)),
    "add_square": lambda a, b: a + b * b,
    "binary_select": lambda a, b, c: np.where(c != 0, a, b),
}


@quietly
def pointwise(a: Array, /, *, steps: Sequence[Sequence[Any]], **others: Array) -> Array:
    values = {name: wide(array) for name, array in (others | {"a": a}).items()}
    for number, (name, *arguments) in enumerate(steps):
        given = (
            values[argument] if isinstance(argument, str) else np.full(a.shape, argument) for argument in arguments
        )
        result = values[f"t{number}"] = wide(OPERATIONS[name](*given))
    return result


@quietly
def convert(x: Array, /) -> Array:
    return wide(x)


@quietly
def add(x: Array, /, bias: Any = None, residual: Any = None, *, activation: Any = None) -> Array:
    y = wide(x) + (0 if bias is None else wide(bias).reshape(-1, *[1] * (x.ndim - 2)))
    y = y + (0 if residual is None else wide(residual))
    return y if activation is None else activate(y, activation)


@quietly
def reduce(x: Array, /, *, axis: tuple[int, ...], mode: str) -> Array:
    x = np.abs(wide(x)) if mode in ("amax", "norm1") else wide(x)
    if mode in ("mul", "mul_no_zeros"):
        return wide(np.prod(np.where((x == 0) & (mode != "mul"), 1, x), axis, np.longdouble, keepdims=True))
    if mode in ("min", "max", "amax"):
        extreme, initial = (np.min, np.inf) if mode == "min" else (np.max, -np.inf if mode == "max" else 0)
        return wide(extreme(x, axis, keepdims=True, initial=initial))
    return np.sqrt(total(x * x, axis)) if mode == "norm2" else average(x, axis) if mode == "avg" else total(x, axis)


@quietly
def matmul(a: Array, b: Array, /, *, allow_tf32: bool) -> Array:
    return product(a, b)


@quietly
def axis_norm(
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    axis: tuple[int, ...],
    eps: float,
    centred: bool,
) -> Normalised:
    mean, _, inv_std, h = statistics(x, axis, eps, is_centred=centred)
    return Normalised(per_position(h, weight, bias, axis), np.broadcast_to(mean, inv_std.shape), inv_std)


@quietly
def axis_norm_backward(
    dy: Array, x: Array, /, *, inv_std: Array, axis: tuple[int, ...], mean: Any = None, weight: Array | None = None
) -> NormGradients:
    h = (wide(x) - (0 if mean is None else wide(mean))) * wide(inv_std)
    return axis_gradients(dy, h, wide(inv_std), weight, axis, is_centred=mean is not None)
