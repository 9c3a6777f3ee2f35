"""Launches of `kernels/strips.py`, for the forward and the data direction on a CPU."""

import math

from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.conv.depthwise.layers import MOST_TERMS, Layer
from pyhipdnn._ops.conv.launches import fused_operands, on_own_operands, view
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Taps, Tile

_MOST_TAPS = 8
"""Along a strip. With its sums, they fill the 16 registers of AVX2."""
_LONGEST_RUN, _LARGE_FILTER, _RUN_OF_LARGE_FILTER = 256, 128, 2
"""A large filter takes few vectors of channels at a time through the image, so that their weights stay in the cache."""


def is_suited(layer: Layer) -> bool:
    if layer.is_gpu or layer.problem.filters.shape[1] > 1 or layer.summed > 1:
        return False
    if layer.is_last and not (layer.is_depthwise and layer.shape[1] >= layer.lanes):
        return False
    along = 2 if layer.is_last else 1
    count, sections = layer.window[along], -(-layer.window[along] // _MOST_TAPS)
    if layer.filter.terms // count * min(count, _MOST_TAPS) + layer.window[0] * sections > MOST_TERMS:
        return False  # only each section has a sum of its own
    if not layer.is_transposed:
        return True
    has_odd_vectors = not layer.is_last and layer.slides[2][0] == 3  # LLVM makes slow code for vectors of 24 lanes
    return not has_odd_vectors and (layer.slides[along][0] == 1 or layer.window[along] <= _MOST_TAPS)


def _result(layer: Layer, multiple: int, phases: int) -> Tile:
    lanes, (height, width) = layer.lanes, layer.shape[3:]
    if layer.is_last:
        length = layer.strip_length(4, multiple)
    elif height == multiple == 1:  # one row has all its sums side by side
        length, lanes = 1, lanes * next((n for n in (8, 4, 2) if width >= n * lanes * phases), 1)
    else:
        length, lanes = layer.strip_length(3, multiple), layer.strip_lanes(-(-width // phases))
    return Tile((Axis(length), Axis(lanes * phases)), ragged=True)


def _last_start(extent: int, length: int, multiple: int) -> int:
    start = max(extent - length, 0)
    return start + -start % multiple


def candidate(layer: Layer) -> Candidate:
    """If channels are last, they must also be last in the filters."""
    problem, x, is_last, is_transposed = layer.problem, layer.source, layer.is_last, layer.is_transposed
    across, along = (1, 2) if is_last else (2, 1)

    def ordered(axes: tuple[int, ...]) -> tuple[int, ...]:
        return axes if is_last else (*axes[:3], axes[4], axes[3])

    shape = batch, channels, depth, lines, extent = ordered(layer.shape)
    (stride, before, dilation), count, stride_across = layer.slides[along], layer.window[along], layer.slides[across][0]
    # A transposed tile holds whole strides, so that all tiles meet the same taps.
    multiple, phases = (stride, 1 if is_last else stride_across) if is_transposed else (1, 1)
    sections = -(-count // _MOST_TAPS)
    taps = Taps(-(-count // sections), stride, dilation, before % multiple, is_transposed)
    tail = (count - (sections - 1) * taps.length) * (sections > 1)

    result, width = _result(layer, multiple, phases), channels if is_last else lines
    (length, wide), is_large = result.shape, is_last and math.prod(layer.window) > _LARGE_FILTER
    vectors, strips = -(-width // wide), -(-extent // length)
    runs = -(-vectors // (_RUN_OF_LARGE_FILTER if is_large else _LONGEST_RUN))
    run, counts = -(-vectors // runs), (runs, depth, lines, strips) if is_last else (channels, depth, strips, runs)

    formula, operands = arguments.formula(getattr(problem, "activation", None), x), fused_operands(problem)
    views = tuple([ordered(view(tensor)) for tensor in (x, problem.filters, *operands[3:])])
    scalars = (
        tuple(map(Divisor, counts)),
        (run * wide, _last_start(width, wide, phases), _last_start(extent, length, multiple)),
        (ordered(layer.source_shape), shape),
        views,
        Divisor(layer.per_group),
        (layer.filter.loops[0], layer.filter.loops[across], (before // stride if is_transposed else -before, sections)),
        formula.parameters,
    )
    launch = Launch(
        "strips.sliding",
        (formula.name, result, taps, tail, stride_across, is_last, x.rank == 5),
        tuple([arguments.memory(tensor, x) for tensor in operands]),
        scalars,
        batch * math.prod(counts),
        largest_index=_MOST_TAPS * max([abs(step) for each in views for step in each[3:]]),
    )
    # Index arithmetic, loads and stores are rough counts of instructions.
    terms = problem.flops / 2 / problem.out.size
    operations = result.size * (terms + formula.operations + 2)
    moves = 40 + 4 * length + terms / count * (taps.advance(length) + count)
    work = Work(problem.nbytes, 16, run * operations, 40 + run * moves)
    return on_own_operands(problem, offer(f"{layer.name}-strips-{tile_name(result)}", launch, work, layer.device))
