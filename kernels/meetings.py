"""Where a filter's taps meet the source along an axis that a kernel loops over, forward or transposed."""

from typing import Any

from .lang.hints import Scalars
from .lang.indexing import unravel
from .lang.packs import inlined

TAPS, STRIDE, BEFORE, TAP_STEP, SOURCE_STEP = range(5)
"""The scalars of such an axis. The last two lead from one tap that meets an element to the next."""


def meeting_finder(is_transposed: bool) -> Any:
    """A function that gives the first tap that meets an element for a result, and that element."""

    @inlined
    def first_meeting(position: int, axis: Scalars) -> Scalars:
        if is_transposed:
            element, tap = unravel(position + axis[BEFORE], (axis[STRIDE],))
            return tap, element
        return 0, position * axis[STRIDE][0] - axis[BEFORE]

    return first_meeting
