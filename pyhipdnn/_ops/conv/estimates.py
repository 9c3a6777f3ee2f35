"""How long a good method of convolution takes. Each vendor says how its own methods compare with that."""

import dataclasses
import math
from typing import NamedTuple

from pyhipdnn._devices import Traits
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import MULTIPLY_ADD_INSTRUCTIONS
from pyhipdnn._ops.conv.plain import Epilogue, PlainConvolution

_LAUNCHES, _PASSES = 3, 1.1
_DEPTHWISE_INSTRUCTIONS = {(True, True): 5.3, (True, False): 10, (False, True): 17, (False, False): 21}
"""By whether the dtype has 16 bits, and whether the channels are last."""
_SMALL_WEIGHT_GRADIENT = 1.8
"""Of a 1x1 filter, or a depthwise one in channels-first. Most methods that split its few long sums store their parts
in 16 bits, and are left out."""
_TRANSFORM = 1.3
"""A transform spreads error and NaN, and its time is erratic, so it must be clearly ahead to be chosen."""
_HUGE_WORKSPACE, _SPARE_BYTES = 4.0, 1 << 30


class Product(NamedTuple):
    """One group of a convolution, as a product of matrices."""

    rows: int
    columns: int
    terms: float


def rounded_up(count: float, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def product(geometry: PlainConvolution, depth: int = 1) -> Product:
    """`depth` rounds up the channels that are summed."""
    filters, channels, *window = geometry.filters.shape
    filters, taps = filters // geometry.groups, math.prod(window)
    inputs, outputs = (math.prod(t.shape) // t.shape[1] for t in (geometry.image, geometry.response))
    if geometry.direction == "forward":
        return Product(outputs, filters, rounded_up(channels, depth) * taps)
    if geometry.direction == "data":
        return Product(inputs, channels, rounded_up(filters, depth) * taps / math.prod(geometry.stride))
    return Product(channels * taps, filters, outputs)


def arithmetic(geometry: PlainConvolution) -> str:
    """The dtype, or "tf32"."""
    return "tf32" if geometry.filters.dtype == "float32" and geometry.allow_tf32 else geometry.filters.dtype


def operand_bytes(geometry: PlainConvolution, epilogue: Epilogue | None = None) -> int:
    responses = 2 if epilogue and epilogue.has_residual else 1
    return geometry.image.nbytes + geometry.filters.nbytes + responses * geometry.response.nbytes


def usual_seconds(geometry: PlainConvolution, traits: Traits, epilogue: Epilogue | None = None) -> float:
    instructions, width, depth = MULTIPLY_ADD_INSTRUCTIONS[arithmetic(geometry)], 1, 1
    if geometry.is_depthwise:
        instructions = _DEPTHWISE_INSTRUCTIONS[geometry.filters.dtype.endswith("16"), geometry.filters.last]
    elif instructions < 1:  # matrix cores work on tiles, which few channels leave half empty
        width, depth = 64, 32
    elif geometry.groups == 1:  # so do the ordinary methods, if less so
        width = 32
    rows, columns, terms = product(geometry, depth)
    is_small = max(geometry.filters.shape[2:]) == 1 or (geometry.is_depthwise and not geometry.filters.last)
    factor = _SMALL_WEIGHT_GRADIENT if geometry.direction == "weight" and is_small else 1
    return _LAUNCHES * traits.launch_seconds + factor * math.hypot(
        _PASSES * operand_bytes(geometry, epilogue) / traits.bandwidth,
        instructions * geometry.groups * rows * rounded_up(columns, width) * terms / traits.instruction_rate,
    )


def with_estimate(method: Candidate, seconds: float, geometry: PlainConvolution) -> Candidate:
    """Besides its time, the estimate counts what else speaks against a method."""
    if method.transforms or method.spreads_nan:
        seconds *= _TRANSFORM
    if method.workspace_size > 4 * operand_bytes(geometry) + _SPARE_BYTES:
        seconds *= _HUGE_WORKSPACE
    return dataclasses.replace(method, estimate=seconds)
