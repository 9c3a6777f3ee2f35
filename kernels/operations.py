"""The operations of a pointwise program, under hipDNN's names. Unlike `lang/maths.py`, each takes every value."""

import math
import operator
from collections.abc import Callable
from typing import Any

from .lang.hardware import F64
from .lang.hints import Pack
from .lang.maths import exact_log, exp, normal_tail
from .lang.packs import elementwise, inlined, maximum, minimum, where
from .lang.vectors import Vector

LARGEST_ANGLE = 2.0**45
"""Beyond this, three terms of pi / 2 no longer give an angle's digits, and the result is NaN."""
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_LOG_2, _ROOT_2 = math.log(2), math.sqrt(2)  # within a kernel these would be calls
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]


def _of_two(function: Callable[[Vector, Vector], Vector]) -> Any:
    return elementwise(lambda a, b: function(a, b))


def _truth(mask: Vector, like: Vector) -> Vector:
    return like.like(0.0).unless(mask, 1.0)


def _comparison(relation: str) -> Any:
    return _of_two(lambda a, b: _truth(a.compare(relation, b), a))


add, sub, mul, div = map(_of_two, (operator.add, operator.sub, operator.mul, operator.truediv))
add_square = _of_two(lambda a, b: b.fma(b, a))
max_op, min_op = maximum, minimum
cmp_eq, cmp_neq, cmp_gt, cmp_ge, cmp_lt, cmp_le = map(_comparison, ("==", "!=", ">", ">=", "<", "<="))
logical_and = _of_two(lambda a, b: _truth(a.compare("!=", 0.0) & b.compare("!=", 0.0), a))
logical_or = _of_two(lambda a, b: _truth(a.compare("!=", 0.0) | b.compare("!=", 0.0), a))
logical_not = elementwise(lambda a: _truth(a.compare("==", 0.0), a))
binary_select = elementwise(lambda a, b, c: b.unless(c.compare("!=", 0.0), a))
neg = elementwise(lambda a: -a)
sqrt = elementwise(lambda a: a.llvm("sqrt"))
rsqrt = elementwise(lambda a: a.like(1.0) / a.llvm("sqrt"))
reciprocal = elementwise(lambda a: a.like(1.0) / a)


@inlined
def log(x: Pack) -> Pack:
    finite = where(x < 2.0**-100, exact_log(x * 2.0**64) - 64 * _LOG_2, exact_log(x))
    return where((x > 0.0) & (x < math.inf), finite, where(x == 0.0, -math.inf, where(x > 0.0, x, math.nan)))


@elementwise
def _erf_near_zero(x: Vector) -> Vector:
    return x * (x * x).polynomial(_ERF_SERIES[: 13 if x.is_double else 7])


@inlined
def erf(x: Pack) -> Pack:
    far = 1.0 - 2.0 * normal_tail(minimum(abs(x), 6.0) * _ROOT_2)
    return where(abs(x) < 0.5, _erf_near_zero(x), where(x < 0.0, -far, far))


def _floor(x: Vector) -> Vector:
    whole_from = 2.0 ** (52 if x.is_double else 23)  # adding it rounds to a whole number
    size = abs(x) + whole_from - whole_from
    nearest = size.unless(x < 0.0, -size)
    return x.unless((abs(x) < whole_from) & x.compare("!=", nearest), nearest.unless(nearest > x, nearest - 1.0))


floor = elementwise(_floor)
ceil = elementwise(lambda x: -_floor(-x))


def _sine_and_cosine(given: Vector) -> tuple[Vector, Vector]:
    """In float64."""
    x = given.converted(F64)
    rest, quarters = x, _floor(x * (2 / math.pi) + 0.5)
    for term in _HALF_PI:
        rest = quarters.fma(-term, rest)
    rest, count = rest.unless(abs(x) > LARGEST_ANGLE, math.nan), 9 if given.is_double else 6
    sine = rest * (rest * rest).polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(count)])
    cosine = (rest * rest).polynomial([(-1) ** n / math.factorial(2 * n) for n in range(count)])
    quadrant = quarters - _floor(quarters * 0.25) * 4.0
    is_odd = quadrant.compare("==", 1.0) | quadrant.compare("==", 3.0)
    sine, cosine = sine.unless(is_odd, cosine), cosine.unless(is_odd, -sine)
    return sine.unless(quadrant > 1.0, -sine), cosine.unless(quadrant > 1.0, -cosine)


sin = elementwise(lambda x: _sine_and_cosine(x)[0].converted(x.value.type.element))
tan = elementwise(lambda x: operator.truediv(*_sine_and_cosine(x)).converted(x.value.type.element))


def operation(name: str) -> Any:
    return exp if name == "exp" else globals()[name]
