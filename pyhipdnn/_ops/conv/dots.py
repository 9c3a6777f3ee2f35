"""Launches of `kernels/dots.py`: 1x1 filters on a few pixels, on a GPU."""

import math

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._ops.conv.launches import as_rows
from pyhipdnn._ops.conv.problem import Conv, Convolution
from pyhipdnn.kernels.lang.launch import MAX_BLOCK, Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Group, Tile

_MOST_PIXELS = 64
_MOST_TURNS = 128
"""A work-item sums in the compute dtype, and so many terms keep that well within the bound."""


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    if not (device.traits.is_gpu and isinstance(problem, Conv) and _is_product(problem)):
        return []
    x, residual, out = (tensor and as_rows(tensor) for tensor in (problem.x, problem.residual, problem.out))
    w = problem.w.arranged((0, 1))
    if not (x and out and (residual or not problem.residual) and all(map(_has_neighbouring_terms, (x, w)))):
        return []
    (pixels, terms), filters = x.shape, w.shape[0]
    lanes = arguments.widest_chunk(x, (x, w), terms, x.steps[0], w.steps[0])
    # Only a few results need a block each to fill the GPU. Three sizes keep the kernels few.
    is_long = terms > 128 * lanes and out.size < 2 * MAX_BLOCK
    group = Group(MAX_BLOCK if is_long else 32 if terms > 8 * lanes else 4)
    if (turns := -(-terms // (lanes * group.size))) > _MOST_TURNS:
        return []
    formula, of_bias = arguments.formula(problem.activation, x), (0, arguments.channel_step(problem.bias))
    views = ((x.steps[0], 0), (0, w.steps[0]), of_bias, arguments.offsets(residual, 2), arguments.offsets(out, 2))
    launch = Launch(
        "dots.products",
        (formula.name, Tile((Axis(lanes),), lanes), group),
        tuple([arguments.known_memory(tensor, x, device.traits) for tensor in problem.operands]),
        ((Divisor(filters),), out.size, terms // lanes, views, formula.parameters),
        out.size * group.size,
        group.block(device.traits.wave),
        largest_index=terms,
    )
    # Each pixel reads w again, from the cache if it fits.
    nbytes = problem.nbytes + (pixels - 1) * w.nbytes * (0.5 if 2 * w.nbytes < device.traits.cache_bytes else 1)
    work = Work(nbytes, lanes * x.itemsize, 3 * lanes * turns + formula.operations, 160 + 16 * turns, 32, 0.5)
    return [offer(f"dots-{lanes}-of{group.size}", launch, work, device)]


def _is_product(problem: Conv) -> bool:
    is_pointwise = math.prod(problem.w.shape[2:]) == 1 and problem.x.shape[2:] == problem.out.shape[2:]
    has_few_pixels = 0 < problem.x.size <= _MOST_PIXELS * problem.x.shape[1] and problem.out.size > 0
    return has_few_pixels and is_pointwise and problem.groups == 1 and not any(map(any, problem.padding))


def _has_neighbouring_terms(rows: Tensor) -> bool:
    return rows.is_whole and rows.steps[1] == 1
