"""cuDNN's LRN."""

import math

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Packed, Vendor, blend
from pyhipdnn._engines.vendor.cudnn_api import CONSTANTS
from pyhipdnn._ops.lrn.problem import LRNProblem

KEEPS_SCALE = False


def steps(vendor: Vendor, problem: LRNProblem, packed: Packed) -> list[Candidate]:
    vendor.require_dtype(packed.dtype, "LRN", ["bfloat16"])
    if problem.mode == "within":
        raise vendor.refuse("LRN within a channel")
    if problem.size > 16 or problem.k < 1e-5 or problem.beta < 0.01:
        raise vendor.refuse("LRN with size above 16, k below 1e-5 or beta below 0.01")
    window = vendor.library.descriptor("LRN")
    alpha = problem.alpha * problem.size / problem.divisor
    vendor.api.SetLRNDescriptor(window, problem.size, alpha, problem.beta, problem.k)
    x, y, dy, dx = ((vendor.tensor(packed), Address(position)) for position in (0, 1, 3, 4))
    one, zero = blend(packed.dtype)
    head = (window, CONSTANTS["LRN_CROSS_CHANNEL_DIM1"], one)
    nbytes = packed.nbytes * (1.5 if math.prod(packed.shape[2:]) >= 32 else 20)
    steps = [vendor.call(vendor.api.LRNCrossChannelForward, *head, *x, zero, *y, nbytes=2 * nbytes)]
    if problem.is_backward:
        steps.append(vendor.call(vendor.api.LRNCrossChannelBackward, *head, *y, *dy, *x, zero, *dx, nbytes=4 * nbytes))
    return steps
