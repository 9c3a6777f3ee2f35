"""cuDNN's softmax. Its departures were measured with cuDNN 9.19."""

from typing import Any

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Packed, Vendor
from pyhipdnn._engines.vendor.cudnn_api import CONSTANTS
from pyhipdnn._ops.softmax.problem import SoftmaxProblem


def step(vendor: Vendor, problem: SoftmaxProblem, packed: Packed, arguments: tuple[object, ...]) -> Candidate:
    modes = (CONSTANTS[f"SOFTMAX_{name}"] for name in ("LOG" if problem.is_log else "ACCURATE", "MODE_CHANNEL"))
    function = vendor.api.SoftmaxBackward if problem.is_backward else vendor.api.SoftmaxForward
    departures = () if problem.is_backward else ("a line with Inf or NaN is not all NaN",)
    roundings = int(packed.dtype.endswith("16") and not problem.is_backward)  # it stores the exponentials first
    fields: dict[str, Any] = {"departures": departures, "extra_roundings": roundings}
    return vendor.call(function, *modes, *arguments, nbytes=2 * problem.nbytes, **fields)
