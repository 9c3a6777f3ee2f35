"""Activations and their derivatives. At an infinity each takes its limit, and a NaN gives NaN."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Protocol, cast

import numpy as np

from ._numbers import Array, quietly, rounded, wide

_P = ParamSpec("_P")
_FORMULAS: dict[str, Callable[..., Array]] = {}
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


class Described(Protocol):
    """Such as a `pyhipdnn.Activation`."""

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> Mapping[str, Any]: ...


def _parameters(name: str, given: Mapping[str, Any], x: Array) -> dict[str, Any]:
    values = {**(_FORMULAS[name].__kwdefaults__ or {}), **given}
    return {key: value if isinstance(value, str) else rounded(value, x) for key, value in values.items()}


def _resolved(activation: str | Described, x: Array) -> tuple[str, dict[str, Any]]:
    name, given = (activation, {}) if isinstance(activation, str) else (activation.name, activation.parameters)
    if name not in _FORMULAS:
        raise ValueError(f"activation must be one of {', '.join(map(repr, _FORMULAS))}, not {name!r}")
    return name, _parameters(name, given, x)


def _activation(formula: Callable[Concatenate[Array, _P], Array]) -> Callable[Concatenate[Array, _P], Array]:
    """Makes a public function of a formula that may assume float64 data, rounded parameters and no NaN."""
    _FORMULAS[formula.__name__] = formula

    @functools.wraps(formula)
    @quietly
    def function(x: Array, /, **given: Any) -> Array:
        return _evaluate(formula.__name__, _parameters(formula.__name__, given, x), wide(x))

    return cast("Callable[Concatenate[Array, _P], Array]", function)


def _evaluate(name: str, parameters: Mapping[str, Any], x: Array) -> Array:
    return np.where(np.isnan(x), np.nan, _FORMULAS[name](x, **parameters))


def _times(a: Array | float, b: Array | float) -> Array:
    """A product in which 0 wins over infinity, as it does in every limit below."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _logistic(z: Array) -> Array:
    small = np.exp(-np.abs(z))
    return np.asarray(np.where(z > 0, 1.0, small) / (1 + small))


def _logistic_slope(z: Array) -> Array:
    return np.asarray(_logistic(z) * _logistic(-z))


def _normal_cdf(x: Array) -> Array:
    erfc = np.fromiter(map(math.erfc, np.ravel(-x / math.sqrt(2))), np.float64, x.size)
    return erfc.reshape(x.shape) / 2


@_activation
def identity(x: Array, /) -> Array:
    return x


@_activation
def relu(x: Array, /) -> Array:
    return np.where(x > 0, x, 0.0)


@_activation
def leaky_relu(x: Array, /, *, negative_slope: float = 0.01) -> Array:
    return np.where(x > 0, x, _times(negative_slope, x))


@_activation
def clamp(x: Array, /, *, lower: float = 0.0, upper: float = math.inf, negative_slope: float = 0.0) -> Array:
    return np.where(x < lower, lower + _times(negative_slope, x - lower), np.minimum(x, upper))


@_activation
def abs(x: Array, /) -> Array:
    return np.where(x > 0, x, 0 - x)


@_activation
def sigmoid(x: Array, /) -> Array:
    return _logistic(x)


@_activation
def tanh(x: Array, /, *, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return np.asarray(beta * np.tanh(_times(alpha, x)))


@_activation
def elu(x: Array, /, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


@_activation
def softplus(x: Array, /, *, beta: float = 1.0) -> Array:
    return np.asarray(np.where(beta * x > 0, x, 0.0) + np.log1p(np.exp(-np.abs(beta * x))) / beta)


@_activation
def silu(x: Array, /, *, beta: float = 1.0) -> Array:
    return _times(x, _logistic(_times(beta, x)))


@_activation
def gelu(x: Array, /, *, approximate: str = "none") -> Array:
    return _times(x, _normal_cdf(x) if approximate == "none" else _logistic(_gelu_logit(x)))


def _gelu_logit(x: Array) -> Array:
    """Twice the argument of tanh: (1 + tanh(u)) / 2 is logistic(2 u), which does not cancel."""
    return 2 * _GELU_SCALE * x * (1 + _GELU_CUBIC * x * x)


@_activation
def rectified_power(x: Array, /, *, shift: float = 0.0, scale: float = 1.0, exponent: float = 1.0) -> Array:
    base = shift + _times(scale, x)
    return np.where(base > 0, base**exponent, 0.0)


@_activation
def relu6(x: Array, /) -> Array:
    return np.clip(x, 0.0, 6.0)


@_activation
def hardsigmoid(x: Array, /, *, alpha: float = 1 / 6, beta: float = 0.5) -> Array:
    return np.clip(_times(alpha, x) + beta, 0.0, 1.0)


@_activation
def hardswish(x: Array, /) -> Array:
    return _times(x, np.clip(x + 3, 0, 6) / 6)


@_activation
def mish(x: Array, /) -> Array:
    return _times(x, np.tanh(np.logaddexp(x, 0)))


def _hardsigmoid_gradient(dy: Array, x: Array, alpha: float, beta: float) -> Array:
    line = _times(alpha, x) + beta
    at_the_right_kink = line == (1 if alpha > 0 else 0)
    return _through_pieces(dy, alpha * (((line > 0) & (line < 1)) | at_the_right_kink))


def _mish_slope(x: Array) -> Array:
    smooth = np.logaddexp(x, 0)
    return np.asarray(np.tanh(smooth) + _times(x, _logistic(x) * 4 * _logistic_slope(2 * smooth)))


def _gelu_slope(x: Array, approximate: str) -> Array:
    if approximate == "none":
        return np.asarray(_normal_cdf(x) + _times(x, np.exp(-x * x / 2)) / math.sqrt(2 * math.pi))
    logit, logit_slope = _gelu_logit(x), 2 * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)
    return np.asarray(_logistic(logit) + _times(x * logit_slope, _logistic_slope(logit)))


def _silu_slope(x: Array, beta: float) -> Array:
    z = _times(beta, x)
    return np.asarray(_logistic(z) + _times(z, _logistic_slope(z)))


def _through_pieces(dy: Array, slope: Array) -> Array:
    """A flat piece lets no gradient through, not even NaN."""
    return np.where(slope == 0, 0.0, dy * slope)


def _clamp_gradient(dy: Array, x: Array, lower: float, upper: float, negative_slope: float) -> Array:
    is_below = (x <= lower) & (lower > -math.inf)
    return _through_pieces(dy, np.where(is_below, negative_slope, x <= upper))


def _rectified_power_gradient(dy: Array, x: Array, shift: float, scale: float, exponent: float) -> Array:
    base = shift + _times(scale, x)
    return np.where(base > 0, dy * _times(scale * exponent, base ** (exponent - 1)), 0.0)


_GRADIENTS: dict[str, Callable[..., Array]] = {
    "identity": lambda dy, x: dy,
    "relu": lambda dy, x: _through_pieces(dy, x > 0),
    "leaky_relu": lambda dy, x, negative_slope: _through_pieces(dy, np.where(x > 0, 1.0, negative_slope)),
    "clamp": _clamp_gradient,
    "abs": lambda dy, x: _through_pieces(dy, np.sign(x)),
    "sigmoid": lambda dy, x: dy * _logistic_slope(x),
    "tanh": lambda dy, x, alpha, beta: dy * (alpha * beta * 4 * _logistic_slope(2 * _times(alpha, x))),
    "elu": lambda dy, x, alpha: dy * np.where(x > 0, 1.0, alpha * np.exp(x)),
    "softplus": lambda dy, x, beta: dy * _logistic(beta * x),
    "silu": lambda dy, x, beta: dy * _silu_slope(x, beta),
    "gelu": lambda dy, x, approximate: dy * _gelu_slope(x, approximate),
    "rectified_power": _rectified_power_gradient,
    "relu6": lambda dy, x: _through_pieces(dy, (x > 0) & (x <= 6)),
    "hardsigmoid": _hardsigmoid_gradient,
    "hardswish": lambda dy, x: np.where(x <= -3, 0.0, dy * np.where(x > 3, 1.0, (2 * x + 3) / 6)),
    "mish": lambda dy, x: dy * _mish_slope(x),
}


@quietly
def activate(x: Array, /, activation: str | Described) -> Array:
    return _evaluate(*_resolved(activation, x), wide(x))


@quietly
def activate_backward(dy: Array, x: Array, /, activation: str | Described) -> Array:
    """`dy` times the derivative at `x`. At a kink the left derivative holds, but 0 for abs."""
    name, parameters = _resolved(activation, dy)
    x = wide(x)
    return np.where(np.isnan(x), np.nan, _GRADIENTS[name](wide(dy), x, **parameters))


def epilogue(y: Array, residual: Array | None, activation: str | Described | None, x: Array) -> Array:
    """`activation(y + residual)`, where `y` is the float64 result of another operator on `x`."""
    y = y if residual is None else y + wide(residual)
    return y if activation is None else _evaluate(*_resolved(activation, x), y)


def epilogue_backward(dy: Array, y: Array, residual: Array | None, activation: str | Described | None) -> Array:
    """The gradient for the argument of `epilogue`'s activation."""
    if activation is None or _resolved(activation, dy)[0] == "identity":
        return wide(dy)
    return activate_backward(dy, y if residual is None else y + wide(residual), activation)
