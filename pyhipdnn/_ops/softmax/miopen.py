"""MIOpen's softmax. Its limits and departures are read from its kernels."""

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Packed, Vendor
from pyhipdnn._engines.vendor.miopen_api import CONSTANTS
from pyhipdnn._ops.softmax.problem import SoftmaxProblem

_LONGEST = 2**23 - 1
"""It multiplies indices of 24 bits."""


def step(vendor: Vendor, problem: SoftmaxProblem, packed: Packed, arguments: tuple[object, ...]) -> Candidate:
    vendor.require_dtype(packed.dtype, "softmax that sums in float32", ["float16", "bfloat16"])
    if max(packed.shape[:2]) > _LONGEST:
        raise vendor.refuse(f"softmax of more than {_LONGEST} lines, or of longer ones")
    modes = (CONSTANTS[f"MIOPEN_SOFTMAX_{name}"] for name in ("LOG" if problem.is_log else "ACCURATE", "MODE_CHANNEL"))
    function = vendor.api.SoftmaxBackward_V2 if problem.is_backward else vendor.api.SoftmaxForward_V2
    is_cut_off = problem.is_log and not problem.is_backward
    departures = ("NaN may be lost, and a line of -Inf does not give NaN",) * is_cut_off
    return vendor.call(function, *arguments, *modes, nbytes=2 * problem.nbytes, departures=departures)
