"""What MIOpen's source says of its convolution solutions, and its API does not. It knows them by number."""

import math
from typing import Any

from pyhipdnn._engines.vendor.miopen_api import Solution
from pyhipdnn._ops.conv import estimates
from pyhipdnn._ops.conv.plain import PlainConvolution

NAIVE = (85, 86, 87)
"""Reference kernels, which sum in float64 and take any problem."""

_GEMM_FOR_EACH_TAP = 97
_GEMM_FOR_EACH_IMAGE = (101, 102)
_ASSEMBLY_FORWARD, _ASSEMBLY_DATA, _ASSEMBLY_WEIGHT = 107, 108, 110
_COMPOSABLE_DATA, _COMPOSABLE_WEIGHT = (141, 155), (140, 156)
_OPENCL_DIRECT, _OPENCL_WEIGHT = (11, 13), range(18, 26)

_FEWEST_TERMS_IN_A_PART, _MOST_PARTS = 16, 256
"""Of a sum that a kernel splits among work-groups."""


def accuracy(number: int, geometry: PlainConvolution, arch: str, *, adds_float16_atomically: bool) -> dict[str, Any]:
    """The fields of a candidate that say where it is less exact than we promise."""
    fields: dict[str, Any] = {"departures": ()}
    if roundings := _rounded_partial_sums(number, geometry, adds_float16_atomically):
        departure = "it may round partial sums to 16 bits"
        fields = {"departures": (departure,), "extra_roundings": roundings, "rounds_partial_sums": True}
    is_float16_gradient = geometry.filters.dtype == "float16" and geometry.direction != "forward"
    if arch == "gfx90a" and is_float16_gradient and number not in NAIVE:
        fields["departures"] += ("gfx90a takes float16 values below 6.1e-5 for 0, so small gradients vanish",)
    return fields


def _rounded_partial_sums(number: int, geometry: PlainConvolution, adds_float16_atomically: bool) -> int:
    """The most that one result may be made of. MIOpen does not tell whether its settings for a problem split a sum."""
    dtype = geometry.filters.dtype
    if dtype == "float32":
        return 0
    filters, channels, *window = geometry.filters.shape
    filters //= geometry.groups
    terms = math.ceil(estimates.product(geometry).terms)
    parts = min(math.ceil(terms / _FEWEST_TERMS_IN_A_PART), _MOST_PARTS)
    if number == _GEMM_FOR_EACH_TAP:
        return math.prod(window)
    if number in _GEMM_FOR_EACH_IMAGE:
        return geometry.image.shape[0] - 1
    if number in (_ASSEMBLY_FORWARD, _ASSEMBLY_DATA, _ASSEMBLY_WEIGHT):
        # In bfloat16 the parts meet in a float32 workspace. In float16 they are added in place, two channels at a time.
        if dtype != "float16" or not adds_float16_atomically:
            return 0
        if number == _ASSEMBLY_FORWARD:  # it splits only the channels, and only into whole parts
            return parts if filters % 2 == channels % (2 * _FEWEST_TERMS_IN_A_PART) == 0 else 0
        return parts if channels % 2 == 0 else 0
    if number in _COMPOSABLE_WEIGHT:  # an odd number of channels needs a float32 workspace
        return parts if channels % 2 == filters % 2 == 0 else 0
    if number in _COMPOSABLE_DATA:
        return parts if channels % 2 == 0 else 0
    if number in _OPENCL_DIRECT:
        return terms if dtype == "float16" else 0
    return parts if number in _OPENCL_WEIGHT else 0


def can_be_deterministic(solution: Solution, geometry: PlainConvolution) -> bool:
    """Implicit GEMMs that split a sum add its parts in any order, and some are listed even when asked not to."""
    if solution.method != "implicitgemm":
        return True
    return geometry.direction == "forward" and solution.solution_id != _ASSEMBLY_FORWARD
