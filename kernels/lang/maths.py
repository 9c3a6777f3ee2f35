"""The maths library for packs: hardware approximations where they exist, else polynomials."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from .hardware import Value, hardware, splat
from .packs import Pack, Typed, elementwise
from .vectors import Vector

_LN2, _LOG2E = math.log(2), 1 / math.log(2)
_LOG2E_REST = 2.0355273740931033e-17
"""log2(e) minus its nearest float64."""
_SERIES_BELOW = 1 / 16
_TAIL_SCALE = 0.25
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)


class _Bits:
    """A row's floats as integers."""

    def __init__(self, row: Vector) -> None:
        self.row, self.builder = row, row.builder
        self.integer = ir.IntType(64 if row.is_double else 32)
        self.mantissa, self.bias = (52, 1023) if row.is_double else (23, 127)

    def of(self, row: Vector | float) -> Value:
        return self.builder.bitcast(self.row.like(row).value, ir.VectorType(self.integer, self.row.lanes))

    def constant(self, number: int) -> Value:
        return splat(self.integer, self.row.lanes, number)

    def as_floats(self, bits: Value) -> Vector:
        return self.row.like(self.builder.bitcast(bits, self.row.value.type))

    def power_of_two(self, exponent: Value) -> Vector:
        biased = self.builder.add(exponent, self.constant(self.bias))
        return self.as_floats(self.builder.shl(biased, self.constant(self.mantissa)))


def _rank(x: Vector, counts: Vector) -> Vector:
    bits = _Bits(x)
    size, of_nan = x.like(bits.of(abs(x))), ((2 * bits.bias + 1) << bits.mantissa) + 1
    return size.unless(x < 0.0, -size).minimum(size.like(-of_nan).unless(counts, of_nan))


@intrinsic
def ranks(typing_context: Any, pack: Any, mask: Any) -> Typed:
    """Integers in the order of the floats. Both zeros are equal, NaN is highest, and what `mask` leaves out lowest."""
    result = Pack(pack.precision.replace("float", "int"), pack.shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        rows, lanes = pack.unpack(builder, arguments[0]), [lane % mask.shape[-1] for lane in range(pack.shape[-1])]
        pairs = np.broadcast(rows, mask.unpack(builder, arguments[1]))
        return result.assemble(builder, [_rank(row, counts.pick(lanes)) for row, counts in pairs])

    return result(pack, mask), codegen


def _terms(x: Vector, low_precision: int, single: int, double: int) -> int:
    return double if x.is_double else low_precision if x.low_precision else single


def _clip(x: Vector, limit: Vector | float) -> Vector:
    """x held between -limit and limit. NaN stays."""
    return x.unless(x > limit, limit).unless(x < -limit, -limit)


def _split_exp2(x: Vector) -> tuple[Vector, Callable[[Vector], Vector]]:
    """x's distance from a whole number, and a function that multiplies by 2 to that number."""
    if found := hardware().power_of_two(x.builder, x.value):
        return x.like(found[0]), lambda row: row.like(found[1](row.value))
    bits = _Bits(x)
    x = _clip(x, 2.0 * bits.bias - 4)
    rounder = 1.5 * 2.0**bits.mantissa  # adding it leaves the nearest integer in the low bits
    shifted = x + rounder
    whole = x.builder.sub(bits.of(shifted), bits.of(rounder))
    half = x.builder.ashr(whole, bits.constant(1))  # in two steps, to reach subnormals and infinity
    first, second = bits.power_of_two(half), bits.power_of_two(x.builder.sub(whole, half))
    return x - (shifted - rounder), lambda row: row * first * second


@functools.cache
def _fitted(function: Callable[[float], float], low: float, high: float, count: int) -> list[float]:
    """The coefficients of a polynomial that is close to `function` between `low` and `high`."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), count - 1, (low, high))
    return list(fit.convert(kind=np.polynomial.Polynomial, domain=[-1, 1]).coef)


def _exp2_slope(x: float) -> float:
    return math.expm1(x * _LN2) / x if x else _LN2


def _exp2(x: Vector, correction: Vector | None = None) -> Vector:
    """2 ** (x + correction), for a correction of about one ulp of x."""
    if result := x.approximated("exp2"):
        return result * correction.fma(_LN2, 1.0) if correction else result
    fraction, scaled = _split_exp2(x)
    fraction = fraction + correction if correction else fraction
    if x.is_double:
        return scaled(fraction.polynomial([_LN2**n / math.factorial(n) for n in range(14)]))
    return scaled(fraction.polynomial([1, *_fitted(_exp2_slope, -0.5, 0.5, 5 if x.low_precision else 6)]))


def _exp(x: Vector) -> Vector:
    if x.low_precision and not x.is_double:
        return _exp2(x * _LOG2E)
    x = _clip(x, 2000.0)
    scaled = x * _LOG2E
    rest = _LOG2E_REST if x.is_double else _LOG2E - float(np.float32(_LOG2E))
    return _exp2(scaled, x.fma(rest, x.fma(_LOG2E, -scaled)))


def _split_log2(x: Vector, *, is_exact: bool = False) -> tuple[Vector, Vector]:
    """log2 of a positive, finite, normal x, as a whole number and a part between -1/2 and 1/2."""
    bits, builder = _Bits(x), x.builder
    whole = builder.ashr(builder.sub(bits.of(x), bits.of(math.sqrt(0.5))), bits.constant(bits.mantissa))
    near_one = bits.as_floats(builder.sub(bits.of(x), builder.shl(whole, bits.constant(bits.mantissa))))
    if is_exact or not (part := near_one.approximated("log2")):
        ratio = (near_one - 1.0) / (near_one + 1.0)
        part = ratio * (ratio * ratio).polynomial([2 * _LOG2E / (2 * n + 1) for n in range(_terms(x, 4, 5, 11))])
    return x.like(builder.sitofp(whole, x.value.type)), part


def _reciprocal(x: Vector) -> Vector:
    return x.approximated("reciprocal") or x.like(1.0) / x


reciprocal = elementwise(_reciprocal)
exp = elementwise(_exp)
clip = elementwise(_clip)


@elementwise
def half_decay(x: Vector) -> Vector:
    """exp(-abs(x) / 2). It stays a normal number twice as far out as its square does."""
    return _exp2(abs(x) * (-0.5 * _LOG2E)) if x.low_precision else _exp(abs(x) * -0.5)


@elementwise
def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    return a.fma(b, c)


@elementwise
def sqrt(x: Vector) -> Vector:
    return x.approximated("sqrt") or x.llvm("sqrt")


@elementwise
def rsqrt(x: Vector) -> Vector:
    """For an x that is not subnormal."""
    return x.approximated("rsqrt") or x.like(1.0) / x.llvm("sqrt")


@elementwise
def log(x: Vector) -> Vector:
    """For an x that is positive and normal; NaN for Inf and NaN."""
    whole, part = _split_log2(x)
    return (whole + part) * _LN2 + (x - x)


@elementwise
def exact_log(x: Vector) -> Vector:
    """For an x that is positive, normal and finite. Unlike the hardware's, it keeps its digits near 1."""
    whole, part = _split_log2(x, is_exact=True)
    return (whole + part) * _LN2


@elementwise
def expm1(x: Vector) -> Vector:
    series = x * x.polynomial([1 / math.factorial(n + 1) for n in range(_terms(x, 3, 4, 9))])
    return (_exp2(x * _LOG2E) - 1.0).unless(abs(x) < _SERIES_BELOW, series)


@elementwise
def hyperbolic_tangent(x: Vector) -> Vector:
    series = x * (x * x).polynomial(_TANH_SERIES[: _terms(x, 1, 3, 8)])
    far = _reciprocal(_exp2(x * (2 * _LOG2E)) + 1.0).fma(-2.0, 1.0)
    return far.unless(abs(x) < (2.0**-7 if x.low_precision else 2.0**-3), series)


@elementwise
def scaled_log1p_of_square(root: Vector, factor: Vector) -> Vector:
    """factor * log(1 + root ** 2) for a root between 0 and 1, even where the square alone would underflow."""
    square = root * root
    series = square.polynomial([(-1) ** n / (n + 1) for n in range(_terms(root, 3, 5, 13))])
    if not (log2 := (square + 1.0).approximated("log2")):
        whole, part = _split_log2(square + 1.0)
        log2 = whole + part
    return (root * factor * (root * series)).unless(square > _SERIES_BELOW, log2 * (factor * _LN2))


@elementwise
def power(base: Vector, exponent: Vector) -> Vector:
    """For base >= 0; NaN for any other. The logarithm is kept in two parts, so a huge base loses no digits."""
    lift = base.like(1.0).unless(base < 2.0**-100, 2.0**64)
    log2 = (base * lift).approximated("log2")
    if log2 and base.low_precision:
        log2 = lift.fma(-64 / 2.0**64, log2)
        return _exp2(log2.unless(log2 > 1e30, 1e30) * exponent)
    whole, part = _split_log2(base * lift)
    shift = base.like(0.0).unless(lift > 1.0, 64.0)
    if log2:  # it knows the special cases, which spares most of the selections below
        product = _clip(log2 - shift, 1e30) * exponent
        correction = part.fma(exponent, (whole - shift).fma(exponent, -product))
        return _exp2(product, base.like(0.0).unless(abs(correction) < 0.001, correction))
    whole = (whole - shift).unless(base.compare("==", math.inf), 1e30).unless(base.compare("==", 0.0), -1e30)
    product = _clip((whole + part) * exponent, 4000.0)
    correction = _clip(part.fma(exponent, whole.fma(exponent, -product)), 0.001)
    return base.like(math.nan).unless(base.compare(">=", 0.0), _exp2(product, correction))


def _tail_ratio(u: float) -> float:
    t = u + 0.5
    z = (1 / t - 1) / _TAIL_SCALE / math.sqrt(2)
    return 0.5 * math.erfc(z) * math.exp(z * z) / t


def _normal_tail_ratio(x: Vector) -> Vector:
    """P(Z > x) / exp(-x ** 2 / 2) for a standard normal Z and x >= 0: nearly a polynomial in 1 / (1 + x / 4)."""
    t = _reciprocal(x * _TAIL_SCALE + 1.0)
    lowest = 1 / (1 + _TAIL_SCALE * (9.0 if x.is_double else 6.0))
    return t * (t - 0.5).polynomial(_fitted(_tail_ratio, lowest - 0.5, 0.5, _terms(x, 6, 8, 18)))


normal_tail_ratio = elementwise(_normal_tail_ratio)


def _log2_of_tail(x: float) -> float:
    return math.log2(0.5 * math.erfc(x / math.sqrt(2)))


@elementwise
def normal_tail(x: Vector) -> Vector:
    """P(Z > x) for x >= 0. In float32 it keeps its digits up to x = 6, where it is 1e-9, and then only falls."""
    if x.is_double:
        return _exp(x * x * -0.5) * _normal_tail_ratio(x)
    # With 7, 9 or 10 terms the polynomial would turn upwards further out.
    return _exp2(x.polynomial(_fitted(_log2_of_tail, 0.0, 6.0, 8 if x.low_precision else 11)))
