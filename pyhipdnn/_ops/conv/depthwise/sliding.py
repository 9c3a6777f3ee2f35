"""Launches of `kernels/depthwise.py`, for the forward and the data direction."""

import functools
import math
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.conv.depthwise import strips
from pyhipdnn._ops.conv.depthwise.layers import LONGEST_REACH, MOST_TERMS, Filter, Layer
from pyhipdnn._ops.conv.launches import fused_operands, on_own_operands, view
from pyhipdnn._ops.conv.rewrites import on_copies
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Taps, Tile

_GPU_SLOTS, _DEPENDENT_SHARE = 1.7, 0.25
"""Fitted on an H200. An instruction counted here takes this many issue slots; few wait, as a tile has many sums."""
_LONGEST_ROW_ON_CPU, _SECTION_ON_CPU = 15, 4
"""With channels in the lanes, each tap takes two of a CPU's registers."""
_MOST_TERMS_IN_RUNS = 1 << 16
"""The kernel adds a long sum in runs. Those of a larger filter would be too many for the bound."""


class FilterRow(NamedTuple):
    """In sections. The source of the first starts `shift` further on than `taps` says, and the next `step`."""

    taps: Taps
    sections: int
    shift: int
    step: int


class SlidingFilter:
    """What the launches for one filter share, whatever the shape of the images."""

    def __init__(self, own: Filter, row: FilterRow, is_last: bool, is_gpu: bool, lanes: int) -> None:
        self.filter, self.row, self.is_gpu, self.chunk = own, row, is_gpu, lanes if is_gpu else 1
        self.of_w = group, _, *others, lane_step = _weight_view(own)
        chunk = arguments.widest_chunk(own.w, [own.w], *others, 0 if own.is_depthwise else group)
        in_lanes = own.groups if own.is_depthwise else own.per_group
        self.are_filters_last = is_last and (lane_step == 1 or in_lanes == 1) and chunk >= self.chunk
        layers, rows = (-(-own.window[a] // (own.slides[a][0] if own.is_transposed else 1)) for a in (0, 1))
        turns = own.summed * layers * row.sections
        self.filter_rows = turns * rows
        self.options = (
            row.taps,
            self.are_filters_last if is_last else self.of_w[5] == 1 or own.window[2] == 1,
            turns > 1 or own.w.rank == 5,
            own.window[2] - (row.sections - 1) * row.taps.length,
            own.terms > MOST_TERMS,
        )
        self.scalars = (
            (Divisor(own.per_group), own.summed),
            (turns, (Divisor(layers), Divisor(row.sections))),
            (*own.loops[:2], (row.shift, row.step)),
        )


class Variant(NamedTuple):
    name: str
    result: Tile
    source: Tile
    effort: tuple[float, float, int, float]
    """The fields of `Work` that describe one work-item."""


def candidates(layer: Layer) -> list[Candidate]:
    if not (sliding := _sliding(layer.filter, layer.is_last, layer.is_gpu, layer.lanes)):
        return []
    shapes, w, has_strips = _shapes(layer, sliding.row.taps), layer.filter.w, strips.is_suited(layer)
    found = tiled(layer, sliding, shapes)
    if not layer.is_last or sliding.are_filters_last:
        return [strips.candidate(layer), *found] if has_strips else found
    # Otherwise each lane's weight lies in a cache line of its own.
    order = (0, *range(2, w.rank), 1) if layer.is_transposed and not layer.is_depthwise else (*range(1, w.rank), 0)
    inner, around = on_copies(layer.problem, {"w": Tensor.dense(w.dtype, w.shape, order)}, layer.device).named(
        "repacked"
    )
    layer = Layer(inner, layer.device, True)
    sliding = _sliding(layer.filter, True, layer.is_gpu, layer.lanes)
    assert sliding
    repacked = tiled(layer, sliding, shapes)
    return found + list(map(around, [strips.candidate(layer), *repacked] if has_strips else repacked))


@functools.lru_cache(256)
def _sliding(own: Filter, is_last: bool, is_gpu: bool, lanes: int) -> SlidingFilter | None:
    row = _row(own, is_last and not is_gpu)
    return SlidingFilter(own, row, is_last, is_gpu, lanes) if row and own.terms <= _MOST_TERMS_IN_RUNS else None


def _row(own: Filter, lacks_registers: bool) -> FilterRow | None:
    (stride, before, dilation), width = own.slides[2], own.window[2]
    length = next(n for n in range(min((LONGEST_REACH - 1) // dilation + 1, width), 0, -1) if width % n == 0)
    if lacks_registers and width > _LONGEST_ROW_ON_CPU and (stride == 1 or not own.is_transposed):
        length = min(_SECTION_ON_CPU, (LONGEST_REACH - 1) // dilation + 1)
    sections = -(-width // length)
    fixed = before if length == width and before <= (width - 1) * dilation else 0
    if not own.is_transposed:
        return FilterRow(Taps(length, stride, dilation, fixed), sections, fixed - before, length * dilation)
    if any(s > 1 and d > 1 for s, _, d in own.slides) or (stride > 1 and length < width):
        return None  # the taps that meet a pixel would follow no simple pattern
    fixed = fixed or before % stride
    taps = Taps(length, stride, dilation, fixed, is_transposed=True)
    return FilterRow(taps, sections, (before - fixed) // stride, -length * dilation)


def _shapes(layer: Layer, taps: Taps) -> list[tuple[int, ...]]:
    """Rows and columns, and channels if those are last."""
    shapes = _on_gpu(layer, taps) if layer.is_gpu else _on_cpu(layer)
    if layer.tiled.rank > 3 and not taps.is_transposed:
        return shapes
    # A transposed tile holds whole strides, so that all tiles meet the same taps.
    chunk = min(layer.lanes, 4) if layer.is_gpu and not layer.is_last else 1
    multiple, has_rows = math.lcm(taps.stride, chunk) if taps.is_transposed else 1, layer.tiled.rank > 3
    return list({(rows if has_rows else 1, wide + -wide % multiple, *rest): None for rows, wide, *rest in shapes})


def _on_cpu(layer: Layer) -> list[tuple[int, ...]]:
    lanes, width = layer.lanes, layer.shape[4]
    if layer.is_last:
        return [(1, 8, lanes), *[(1, 7, lanes)] * (width % 7 == 0), *[(1, 4, 2 * lanes)] * layer.streams]
    return [(4, lanes), *[(7, 8)] * (width <= 8), *[(4, 2 * lanes)] * (width > lanes)]


def _on_gpu(layer: Layer, taps: Taps) -> list[tuple[int, ...]]:
    lanes, reach = layer.lanes, taps.source(1, are_lanes=False).length
    if not layer.is_last:
        is_wide = layer.tiled.itemsize == 2 and layer.shape[4] > 16 and (reach > 11 or taps.advance(8) < 8)
        return [(2, 8), (4, 4), *[(2, 16)] * is_wide] if lanes > 2 else [(1, 7 * lanes), (4, lanes)]
    if not layer.is_depthwise:
        return [(1, 7, lanes), (1, 4, lanes)]
    if reach > 11:
        return [(1, 14, min(lanes, 2 if layer.tiled.itemsize == 2 else 1))]
    return [
        (1, 14, min(lanes, 2)),
        (1, 7, min(lanes, 4)),
        *[(1, 7, 8)] * (lanes == 8 and reach <= 3 and taps.stride == 1),
    ]


def _weight_view(own: Filter) -> tuple[int, ...]:
    filters, channels, *window = view(own.w)
    group = filters * (own.w.shape[0] // own.groups)
    tiled, summed = (channels, filters) if own.is_transposed else (filters, channels)
    return (group, tiled, summed * (own.summed > 1), *window, group if own.is_depthwise else tiled)


@functools.lru_cache(256)
def _variant(sliding: SlidingFilter, shape: tuple[int, ...], along_rows: int, streams: bool, epilogue: int) -> Variant:
    """`along_rows` is the widest access to the source where a GPU has columns in its lanes, and else 0."""
    (tall, wide, *lanes), taps, stride = shape, sliding.row.taps, sliding.filter.slides[1][0]
    gaps = (1, 1) if tall == 1 else (stride, 1) if taps.is_transposed else (1, stride)
    own = Axis(tall, gap=gaps[0]), Axis(wide), *map(Axis, lanes)
    result = Tile(own, math.gcd(sliding.chunk, shape[-1]), not sliding.is_gpu, streams=streams)
    source_lanes = math.prod(lanes) if sliding.filter.is_depthwise else 1
    chunk = math.gcd(along_rows, taps.advance(wide)) if along_rows else math.gcd(sliding.chunk, source_lanes)
    axes = Axis(tall, gap=gaps[1], may_start_outside=not lanes), taps.source(wide, are_lanes=not lanes)
    source = Tile((*axes, *[Axis(source_lanes)] * len(lanes)), chunk, not sliding.is_gpu, streams=streams)
    effort = _effort(result, source, taps, sliding.filter_rows, epilogue, sliding.are_filters_last)
    return Variant(tile_name(result).removeprefix("1x" * len(lanes)), result, source, effort)


def tiled(layer: Layer, sliding: SlidingFilter, shapes: list[tuple[int, ...]]) -> list[Candidate]:
    problem, x, row, device = layer.problem, layer.source, sliding.row, layer.device
    batch, channels, depth, height, width = layer.shape
    formula, operands = arguments.formula(getattr(problem, "activation", None), x), fused_operands(problem)
    views = (view(x), sliding.of_w, view(operands[3]), view(problem.out))
    scalars = ((layer.source_shape, layer.shape), views, *sliding.scalars, formula.parameters)
    pointers = tuple([arguments.known_memory(tensor, x, device.traits) for tensor in operands])
    largest = 4 * LONGEST_REACH * max(map(abs, views[0][3:] + views[1][5:] + views[2][3:] + views[3][3:]))
    along_rows = layer.chunk(x, row.shift, row.step * (row.sections > 1)) if layer.is_gpu and not layer.is_last else 0
    nbytes, found = problem.nbytes, []
    for shape in shapes:
        name, result, source, effort = _variant(sliding, shape, along_rows, layer.streams, formula.operations)
        lanes = shape[2] if layer.is_last else 1
        space = (depth, result.axes[0].tiles_along(height), -(-width // shape[1]))
        counts = (*space, -(-channels // lanes)) if layer.is_last else (channels, *space)
        launch = Launch(
            "depthwise.sliding",
            (formula.name, result, source, *sliding.options),
            pointers,
            (tuple(map(Divisor, counts)), *scalars),
            batch * math.prod(counts),
            largest_index=largest,
        )
        work = Work(
            nbytes * (2 if layer.streams and lanes == layer.lanes else 1),  # one cache line of each pixel is slow
            (result.chunk if layer.is_gpu else layer.lanes) * x.itemsize,
            *effort,
        )
        found.append(on_own_operands(problem, offer(f"{layer.name}-{name}", launch, work, device)))
    return found


def _effort(
    result: Tile, source: Tile, taps: Taps, filter_rows: int, epilogue: int, are_filters_last: bool
) -> tuple[float, float, int, float]:
    is_gpu, is_last = not result.ragged, len(result.axes) == 3
    weights, run = taps.length * (result.shape[2] if is_last else 1), source.chunk if is_gpu else source.shape[-1]
    of_lanes = 16 * weights if not are_filters_last else weights if is_gpu else 0
    weight_moves = (3 if is_gpu else 1) * taps.length + of_lanes * is_last
    source_moves = source.shape[1] if is_last and not is_gpu else 4 * source.size / run
    products = result.size * taps.length / (taps.stride if taps.is_transposed else 1)
    shifted = 0 if is_gpu or is_last else products * taps.stride  # a CPU moves lanes for each tap
    operations = filter_rows * (products + shifted + source.size) + result.size * (epilogue + 2)
    moves = 80 + 4 * result.shape[-2] + filter_rows * (source_moves + weight_moves)
    slots = _GPU_SLOTS if is_gpu else 1
    return slots * operations, slots * moves, 24 + result.size + source.size + weights, _DEPENDENT_SHARE
