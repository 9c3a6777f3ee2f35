"""Each activation and its gradient, on packs. `p` holds the activation's parameters, padded to three.

A factor that could underflow before it meets a large one is applied as its square root, twice.
A parameter of 0 that would multiply an infinite x gets a branch of its own, which costs the usual case nothing.
"""

import functools
import math
from typing import Any, TypeAlias

from .lang.hints import Pack
from .lang.maths import (
    clip,
    exp,
    expm1,
    fma,
    half_decay,
    hyperbolic_tangent,
    normal_tail,
    normal_tail_ratio,
    power,
    reciprocal,
    scaled_log1p_of_square,
)
from .lang.packs import elementwise, inlined, where
from .lang.vectors import Vector

Parameters: TypeAlias = tuple[float, float, float]

_SATURATED = 40.0
"""Beyond this, both forms of GELU are exactly x or 0."""
_MISH_SATURATED = 25.0
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_GELU_LINEAR, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 2 * math.sqrt(2 / math.pi) * 0.044715


@elementwise
def _times(factor: Vector, value: Vector) -> Vector:
    """The product, but 0 for a factor of 0 whatever the value is."""
    return (factor * value).unless(factor.compare("==", 0.0), 0.0)


@elementwise
def _nan_with(x: Vector, result: Vector) -> Vector:
    return result.unless(x.compare("!=", x), x)


def identity(x: Pack, p: Parameters) -> Pack:
    return x


def identity_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    return _nan_with(x, dy)


def relu(x: Pack, p: Parameters) -> Pack:
    return where(x <= 0.0, 0.0, x)


def relu_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    return _nan_with(x, where(x > 0.0, dy, 0.0))


def leaky_relu(x: Pack, p: Parameters) -> Pack:
    return where(x < 0.0, _times(p[0], x), x)


def leaky_relu_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    return _nan_with(x, where(x > 0.0, dy, _times(p[0], dy)))


def clamp(x: Pack, p: Parameters) -> Pack:
    lower, upper, slope = p
    return where(x > upper, upper, where(x < lower, lower + _times(slope, x - lower), x))


def clamp_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    lower, upper, slope = p
    return _nan_with(x, where(x > upper, 0.0, where(x - lower <= 0.0, _times(slope, dy), dy)))


def absolute(x: Pack, p: Parameters) -> Pack:
    return abs(x)


def absolute_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    return where(x > 0.0, dy, where(x < 0.0, -dy, abs(x)))


def sigmoid(x: Pack, p: Parameters) -> Pack:
    return reciprocal(1.0 + exp(-x))


def sigmoid_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    root = half_decay(x)
    root = root * reciprocal(1.0 + root * root)
    return dy * root * root


def tanh(x: Pack, p: Parameters) -> Pack:
    if p[0] == 0:
        return _nan_with(x, 0.0)
    return hyperbolic_tangent(x * p[0]) * p[1]


def tanh_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    if p[0] == 0:
        return _nan_with(x, dy * 0.0)
    decay = exp(-abs(x * p[0]))
    sech = decay * reciprocal(0.5 * decay * decay + 0.5)
    return dy * sech * (sech * (p[0] * p[1]))


def elu(x: Pack, p: Parameters) -> Pack:
    return where(x > 0.0, x, expm1(x) * p[0])


def elu_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    root = exp(x * 0.5)
    return where(x > 0.0, dy, dy * root * (root * p[0]))


def softplus(x: Pack, p: Parameters) -> Pack:
    z = x * p[0]
    return where(z > 0.0, x, 0.0) + scaled_log1p_of_square(half_decay(z), 1.0 / p[0])


def softplus_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    z = x * p[0]
    root = half_decay(z)
    part = where(z > 0.0, 1.0, root)
    return dy * part * (part * reciprocal(1.0 + root * root))


@inlined
def _gated(x: Pack, z: Pack) -> Pack:
    """x * sigmoid(z)."""
    root = half_decay(z)
    part = where(z > 0.0, 1.0, root)
    return _times(part, x) * (part * reciprocal(1.0 + root * root))


@inlined
def _gated_backward(dy: Pack, z: Pack, x_times_slope_of_z: Pack) -> Pack:
    root = half_decay(z)
    part, share = where(z > 0.0, 1.0, root), reciprocal(1.0 + root * root)
    rest = part * share
    return dy * part * (rest * (1.0 + x_times_slope_of_z * (1.0 - part * rest)))


def silu(x: Pack, p: Parameters) -> Pack:
    return x * 0.5 if p[0] == 0 else _gated(x, x * p[0])


def silu_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    if p[0] == 0:
        return _nan_with(x, dy * 0.5)
    z = clip(x * p[0], 1e4)
    return _gated_backward(dy, z, z)


def gelu(x: Pack, p: Parameters) -> Pack:
    return where(x > 0.0, x, 0.0) - _times(normal_tail(abs(x)), abs(x))


def gelu_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    distance = where(abs(x) > _SATURATED, _SATURATED, abs(x))
    below_zero = exp(distance * distance * -0.5) * (normal_tail_ratio(distance) - distance * _NORMAL_PEAK)
    return dy * where(x > 0.0, 1.0 - below_zero, below_zero)


def gelu_tanh(x: Pack, p: Parameters) -> Pack:
    return _gated(x, x * (x * x * _GELU_CUBIC + _GELU_LINEAR))


def gelu_tanh_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    near = clip(x, _SATURATED)
    cubic = near * near * _GELU_CUBIC
    return _gated_backward(dy, near * (cubic + _GELU_LINEAR), near * (cubic * 3.0 + _GELU_LINEAR))


def rectified_power(x: Pack, p: Parameters) -> Pack:
    shift, scale, exponent = p
    if scale == 0:
        return power(_nan_with(x, shift), exponent) if shift > 0 else _nan_with(x, 0.0)
    base = fma(x, scale, shift)
    return where(base <= 0.0, 0.0, power(base, exponent))


def rectified_power_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    shift, scale, exponent = p
    if scale == 0 or exponent == 0:
        return _nan_with(x, 0.0)
    base = fma(x, scale, shift)
    root = power(base, 0.5 * exponent - 0.5)
    return where(base <= 0.0, 0.0, dy * root * (scale * exponent) * root)


def relu6(x: Pack, p: Parameters) -> Pack:
    return where(x <= 0.0, 0.0, where(x > 6.0, 6.0, x))


def relu6_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    return _nan_with(x, where((x > 0.0) & (x <= 6.0), dy, 0.0))


def hardsigmoid(x: Pack, p: Parameters) -> Pack:
    line = _nan_with(x, p[1]) if p[0] == 0 else fma(x, p[0], p[1])
    return where(line <= 0.0, 0.0, where(line > 1.0, 1.0, line))


def hardsigmoid_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    if p[0] == 0:
        return _nan_with(x, 0.0)
    term, low, high = x * p[0], -p[1], 1 - p[1]  # without a fused sum, so that the usual kinks lie at exactly -3 and 3
    slopes = (term > low) & (term <= high) if p[0] > 0 else (term >= low) & (term < high)
    return _nan_with(x, where(slopes, dy * p[0], 0.0))


def hardswish(x: Pack, p: Parameters) -> Pack:
    return where(x <= -3.0, 0.0, where(x > 3.0, x, x * ((x + 3.0) * (1 / 6))))


def hardswish_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    return where(x <= -3.0, 0.0, where(x > 3.0, dy, dy * ((x + 1.5) * (1 / 3))))


def mish(x: Pack, p: Parameters) -> Pack:
    """With e = exp(x), tanh(softplus(x)) is e (e + 2) / (e (e + 2) + 2)."""
    root = exp(where(x > _MISH_SATURATED, _MISH_SATURATED, x) * 0.5)
    e = root * root
    return where(x > _MISH_SATURATED, x, _times(root, x) * (root * (e + 2.0) * reciprocal(e * (e + 2.0) + 2.0)))


def mish_backward(dy: Pack, x: Pack, p: Parameters) -> Pack:
    near = where(x > _MISH_SATURATED, _MISH_SATURATED, clip(x, 1e4))
    root = exp(near * 0.5)
    e = root * root
    share = reciprocal(e * (e + 2.0) + 2.0)
    return dy * (root * share) * (root * (e + 2.0 + near * 4.0 * (e + 1.0) * share))


@functools.cache
def formula(name: str) -> Any:
    """The function above of this name, ready for a kernel to call."""
    return inlined(globals()[name])
