"""Activations."""

import functools
import math

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward
from pyhipdnn._planning.dispatch import Array, dispatch

# A warm call should not check its parameters again.
_remembered = functools.lru_cache(maxsize=256, typed=True)(Activation)


def _activation(name: str, **parameters: float | str) -> Activation:
    try:
        return _remembered(name, **parameters)
    except TypeError:  # perhaps only unhashable; Activation names the argument
        pass
    return Activation(name, **parameters)


def activate(x: Array, /, activation: str | Activation, *, out: Array = None, engine: str | None = None) -> Array:
    """Apply an activation, given by name or as an `Activation`, to every element. NaN passes through."""
    return dispatch(Activate, (x,), (activation,), out, engine)


def activate_backward(
    dy: Array, x: Array, /, activation: str | Activation, *, out: Array = None, engine: str | None = None
) -> Array:
    """`dy` times the activation's derivative at its input `x`. At a kink the left derivative holds, but 0 for abs."""
    return dispatch(ActivateBackward, (dy, x), (activation,), out, engine)


def identity(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """A copy of `x`."""
    return dispatch(Activate, (x,), ("identity",), out, engine)


def relu(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """`max(x, 0)`."""
    return dispatch(Activate, (x,), ("relu",), out, engine)


def leaky_relu(x: Array, /, *, negative_slope: float = 0.01, out: Array = None, engine: str | None = None) -> Array:
    """`x` where it is positive, else `negative_slope * x`."""
    return dispatch(Activate, (x,), (_activation("leaky_relu", negative_slope=negative_slope),), out, engine)


def clamp(
    x: Array,
    /,
    *,
    lower: float = 0.0,
    upper: float = math.inf,
    negative_slope: float = 0.0,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`upper` above it, `lower + negative_slope * (x - lower)` below `lower`, else `x`."""
    return dispatch(
        Activate, (x,), (_activation("clamp", lower=lower, upper=upper, negative_slope=negative_slope),), out, engine
    )


def abs(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """`|x|`."""
    return dispatch(Activate, (x,), ("abs",), out, engine)


def sigmoid(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """`1 / (1 + exp(-x))`."""
    return dispatch(Activate, (x,), ("sigmoid",), out, engine)


def tanh(x: Array, /, *, alpha: float = 1.0, beta: float = 1.0, out: Array = None, engine: str | None = None) -> Array:
    """`beta * tanh(alpha * x)`."""
    return dispatch(Activate, (x,), (_activation("tanh", alpha=alpha, beta=beta),), out, engine)


def elu(x: Array, /, *, alpha: float = 1.0, out: Array = None, engine: str | None = None) -> Array:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
    return dispatch(Activate, (x,), (_activation("elu", alpha=alpha),), out, engine)


def softplus(x: Array, /, *, beta: float = 1.0, out: Array = None, engine: str | None = None) -> Array:
    """`log(1 + exp(beta * x)) / beta`, without overflow."""
    return dispatch(Activate, (x,), (_activation("softplus", beta=beta),), out, engine)


def silu(x: Array, /, *, beta: float = 1.0, out: Array = None, engine: str | None = None) -> Array:
    """`x * sigmoid(beta * x)`."""
    return dispatch(Activate, (x,), (_activation("silu", beta=beta),), out, engine)


def gelu(x: Array, /, *, approximate: str = "none", out: Array = None, engine: str | None = None) -> Array:
    """`x / 2 * (1 + erf(x / sqrt(2)))`, or its usual approximation with `approximate="tanh"`."""
    return dispatch(Activate, (x,), (_activation("gelu", approximate=approximate),), out, engine)


def rectified_power(
    x: Array,
    /,
    *,
    shift: float = 0.0,
    scale: float = 1.0,
    exponent: float = 1.0,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`(shift + scale * x) ** exponent` where the base is positive, else 0."""
    return dispatch(
        Activate, (x,), (_activation("rectified_power", shift=shift, scale=scale, exponent=exponent),), out, engine
    )


def relu6(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """`min(max(x, 0), 6)`."""
    return dispatch(Activate, (x,), ("relu6",), out, engine)


def hardsigmoid(
    x: Array, /, *, alpha: float = 1 / 6, beta: float = 0.5, out: Array = None, engine: str | None = None
) -> Array:
    """`alpha * x + beta`, held between 0 and 1."""
    return dispatch(Activate, (x,), (_activation("hardsigmoid", alpha=alpha, beta=beta),), out, engine)


def hardswish(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """`x * relu6(x + 3) / 6`."""
    return dispatch(Activate, (x,), ("hardswish",), out, engine)


def mish(x: Array, /, *, out: Array = None, engine: str | None = None) -> Array:
    """`x * tanh(softplus(x))`."""
    return dispatch(Activate, (x,), ("mish",), out, engine)
