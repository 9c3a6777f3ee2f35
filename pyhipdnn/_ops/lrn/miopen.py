"""MIOpen's LRN."""

import math
from typing import Any

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Packed, Vendor, blend
from pyhipdnn._engines.vendor.miopen_api import CONSTANTS
from pyhipdnn._ops.lrn.problem import LRNProblem

KEEPS_SCALE = True
"""Forward writes the scale, in x's dtype, into 4 bytes for each element, and backward reads it."""


def steps(vendor: Vendor, problem: LRNProblem, packed: Packed) -> list[Candidate]:
    vendor.require_dtype(packed.dtype, "LRN", ["bfloat16"])
    backward, across = problem.is_backward, problem.mode == "across"
    if backward and across and packed.shape[1] < problem.size:
        raise vendor.refuse("LRN backward with fewer channels than the window; it would read past the buffers")
    if backward and not across and problem.size > 9:
        raise vendor.refuse("LRN backward within a channel with a size above 9")
    window, area = vendor.library.descriptor("LRN"), problem.size ** len(problem.window_axes)
    mode = CONSTANTS["miopenLRNCrossChannel" if across else "miopenLRNWithinChannel"]
    alpha = problem.alpha * area / problem.divisor
    vendor.api.SetLRNDescriptor(window, mode, problem.size, alpha, problem.beta, problem.k)
    x, y, dy, dx = ((vendor.tensor(packed), Address(position)) for position in (0, 1, 3, 4))
    (one, zero), scale = blend(packed.dtype), Address(2)
    fields: dict[str, Any] = {
        "nbytes": packed.nbytes * (5 if math.prod(packed.shape[2:]) >= 32 else 50),
        "departures": ("its power, exp(-beta * log(scale)), loses digits when the scale is huge",),
    }
    if packed.dtype == "float16":
        fields["departures"] += ("it computes in float16, where squares overflow from 256 on",)
        fields["extra_roundings"] = area + 4
    keeps_scale = backward or problem.scale is not None
    steps = [vendor.call(vendor.api.LRNForward, window, one, *x, zero, *y, keeps_scale, scale, **fields)]
    if backward:
        steps.append(vendor.call(vendor.api.LRNBackward, window, one, *y, *dy, *x, zero, *dx, scale, **fields))
    return steps
