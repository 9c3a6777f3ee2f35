"""Long sums, whose error must not grow with their length."""

import math

from .lang.hints import Pack
from .lang.packs import inlined, where


@inlined
def added(running: tuple[Pack, Pack], value: Pack) -> tuple[Pack, Pack]:
    """Kahan's step. `running` is the sum and what rounding has added to it, and starts as two zeros."""
    total, excess = running
    corrected = value - excess
    larger = total + corrected
    excess = (larger - total) - corrected
    return larger, where(abs(excess) < math.inf, excess, 0.0)  # an infinite sum must not turn into NaN
