"""The error that an activation may have, alone or at the end of another operator."""

import numpy as np

from pyhipdnn import reference
from pyhipdnn._accuracy.base import Allowance, Arrays, Expected, Floats
from pyhipdnn._accuracy.bounds import RELATIVE, ulp
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.problem import Problem


def addends(arrays: Arrays, channel_axis: int, like: Floats) -> list[Floats]:
    """An epilogue's bias and residual, where given, shaped to be added to `like`."""
    shape = [-1 if axis == channel_axis else 1 for axis in range(like.ndim)]
    bias = [arrays["bias"].reshape(shape)] if "bias" in arrays else []
    return bias + ([arrays["residual"]] if "residual" in arrays else [])


def after_activation(problem: Problem, z: Expected, allowance: Allowance) -> Expected:
    """What the problem's fused activation, if any, makes of the error in its argument; or else its own bound."""
    error = z.error + allowance.extra_roundings * ulp(np.zeros(()), problem.first.dtype)
    if not (activation := problem.options.get("activation")):
        return Expected(z.value, error)
    value, own = activated(activation, z.value, None, RELATIVE[problem.first.compute_dtype])
    error = np.where(np.isfinite(z.value), error, 0)
    moved = (np.abs(reference.activate(z.value + step, activation) - value) for step in (-error, error))
    return Expected(value, np.fmax(own, np.fmax(*moved)))


def activated(activation: Activation, x: Floats, dy: Floats | None, relative: float) -> Expected:
    """Forward, or with `dy` backward."""
    if dy is None:
        value = reference.activate(x, activation)
        terms = _forward_terms(activation, x, value)
    else:
        value = reference.activate_backward(dy, x, activation)
        terms = np.abs(dy) * _derivative_terms(activation, x, value / dy)
    error = relative * np.where(np.isfinite(terms), terms, np.abs(value))
    if activation.name == "rectified_power":
        error = np.fmax(error, _through_base(activation, x, dy, value, relative))
    if activation.name == "hardsigmoid":
        error = np.fmax(error, _through_line(activation, x, dy, relative))
    return Expected(value, error)


def _forward_terms(activation: Activation, x: Floats, y: Floats) -> Floats:
    if activation.name == "gelu":
        return np.abs(x / 2) + np.abs(y - x / 2)
    if activation.name == "clamp":
        lower = activation.parameters["lower"]
        return np.where(x < lower, abs(lower) + np.abs(y - lower), np.abs(y))
    return np.abs(y)


def _derivative_terms(activation: Activation, x: Floats, derivative: Floats) -> Floats:
    parameters = activation.parameters
    if activation.name == "sigmoid":
        s = reference.activate(x, "sigmoid")
        return np.asarray(s + s**2)
    if activation.name == "tanh":
        return np.asarray(abs(parameters["alpha"] * parameters["beta"]) * (1 + np.tanh(parameters["alpha"] * x) ** 2))
    if activation.name in ("silu", "gelu", "mish"):
        # Each is x * gate(x), whose derivative is gate + x * gate'.
        gate = np.where(np.abs(x) < 1e-300, derivative, reference.activate(x, activation) / x)
        gate_terms: Floats = 0.5 + np.abs(gate - 0.5) if activation.name == "gelu" else gate
        return np.asarray(gate_terms + np.abs(derivative - gate))
    return np.abs(derivative)


def _through_base(activation: Activation, x: Floats, dy: Floats | None, value: Floats, relative: float) -> Floats:
    """What the power makes of the error in its base, whose two terms may cancel."""
    shift, scale, exponent = (activation.parameters[name] for name in ("shift", "scale", "exponent"))
    base, error = shift + scale * x, relative * (abs(shift) + np.abs(scale * x))
    factor, power = (1.0, exponent) if dy is None else (dy * scale * exponent, exponent - 1)
    moved = (np.abs(np.where(b > 0, factor * b**power, 0) - value) for b in (base - error, base + error))
    at_a_pole = (power < 0) & (np.abs(base) < error)
    return np.where(np.isfinite(base), np.where(at_a_pole, np.inf, np.fmax(*moved)), 0)


def _through_line(activation: Activation, x: Floats, dy: Floats | None, relative: float) -> Floats:
    """The two terms of hardsigmoid's line may cancel, and their rounding may move it across a kink."""
    alpha, beta = activation.parameters["alpha"], activation.parameters["beta"]
    line, error = alpha * x + beta, relative * (np.abs(alpha * x) + abs(beta))
    is_near = np.abs(line - 0.5) - 0.5 < error
    if dy is None:
        return np.where(is_near, error, 0)
    other_slope = np.abs(dy * alpha) * (1 + 2**-7)  # as it may be stored in 16 bits
    return np.where(is_near & (np.abs(line - 0.5) - 0.5 > -error), other_slope, 0)
