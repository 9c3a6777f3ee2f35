"""LRN's last step: values * scale ** -beta."""

from typing import Any

from .lang.hints import Pack
from .lang.maths import power, rsqrt, sqrt
from .lang.packs import inlined


@inlined
def _damped_by_three_quarters(values: Pack, scale: Pack, beta: float) -> Pack:
    root = rsqrt(scale)
    return values * (root * sqrt(root))


@inlined
def damped_by_any_power(values: Pack, scale: Pack, beta: float) -> Pack:
    """In two steps, since the power alone can underflow."""
    root = power(scale, -0.5 * beta)
    return values * root * root


def damping(is_three_quarters: bool) -> Any:
    return _damped_by_three_quarters if is_three_quarters else damped_by_any_power
