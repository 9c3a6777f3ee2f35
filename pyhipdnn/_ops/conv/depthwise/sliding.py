"""Launches of `kernels/depthwise.py`, for the forward and the data direction."""

import functools
import math
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.conv.depthwise import strips
from pyhipdnn._ops.conv.depthwise.layers import LONGEST_REACH, Layer
from pyhipdnn._ops.conv.launches import fused_operands, on_own_operands, view
from pyhipdnn._ops.conv.rewrites import on_copies
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Taps, Tile

_GPU_SLOTS, _DEPENDENT_SHARE = 1.7, 0.25
"""Fitted on an H200. An instruction counted here takes this many issue slots; few wait, as a tile has many sums."""
_LONGEST_ROW_ON_CPU, _SECTION_ON_CPU = 15, 4
"""With channels in the lanes, each tap takes two of a CPU's registers."""


class FilterRow(NamedTuple):
    """In sections. The source of the first starts `shift` further on than `taps` says, and the next `step`."""

    taps: Taps
    sections: int
    shift: int
    step: int


def candidates(layer: Layer) -> list[Candidate]:
    if not (row := _row(layer)):
        return []
    shapes, w, has_strips = _shapes(layer, row.taps), layer.problem.filters, strips.is_suited(layer)
    shapes = shapes[:1] if has_strips else shapes  # strips beat them all, but the first has a released name

    def offers(inner: Layer) -> list[Candidate]:
        return [strips.candidate(inner), *tiled(inner, row, shapes)] if has_strips else tiled(inner, row, shapes)

    if not layer.is_last or _are_filters_last(layer):
        return offers(layer)
    # Otherwise each lane's weight lies in a cache line of its own.
    order = (0, *range(2, w.rank), 1) if layer.is_transposed and not layer.is_depthwise else (*range(1, w.rank), 0)
    inner, around = on_copies(layer.problem, {"w": Tensor.dense(w.dtype, w.shape, order)}, layer.device).named(
        "repacked"
    )
    return tiled(layer, row, shapes) + list(map(around, offers(Layer(inner, layer.device, True))))


def _row(layer: Layer) -> FilterRow | None:
    (stride, before, dilation), width = layer.slides[2], layer.window[2]
    length = next(n for n in range(min((LONGEST_REACH - 1) // dilation + 1, width), 0, -1) if width % n == 0)
    if layer.is_last and not layer.is_gpu and width > _LONGEST_ROW_ON_CPU and (stride == 1 or not layer.is_transposed):
        length = min(_SECTION_ON_CPU, (LONGEST_REACH - 1) // dilation + 1)
    sections = -(-width // length)
    fixed = before if length == width and before <= (width - 1) * dilation else 0
    if not layer.is_transposed:
        return FilterRow(Taps(length, stride, dilation, fixed), sections, fixed - before, length * dilation)
    if any(s > 1 and d > 1 for s, _, d in layer.slides) or (stride > 1 and length < width):
        return None  # the taps that meet a pixel would follow no simple pattern
    fixed = fixed or before % stride
    taps = Taps(length, stride, dilation, fixed, is_transposed=True)
    return FilterRow(taps, sections, (before - fixed) // stride, -length * dilation)


def _shapes(layer: Layer, taps: Taps) -> list[tuple[int, ...]]:
    """Rows and columns, and channels if those are last."""
    shapes = _on_gpu(layer, taps) if layer.is_gpu else _on_cpu(layer)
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


def _weight_view(layer: Layer) -> tuple[int, ...]:
    filters, channels, *window = view(layer.problem.filters)
    group = filters * (layer.problem.filters.shape[0] // layer.problem.groups)
    own, summed = (channels, filters) if layer.is_transposed else (filters, channels)
    return (group, own, summed * (layer.summed > 1), *window, group if layer.is_depthwise else own)


def _are_filters_last(layer: Layer) -> bool:
    w, (group, _, *others, lanes) = layer.problem.filters, _weight_view(layer)
    chunk = arguments.widest_chunk(w, [w], *others, 0 if layer.is_depthwise else group)
    return lanes in (0, 1) and (not layer.is_gpu or chunk >= layer.lanes)


@functools.lru_cache(256)
def _tiles(
    shape: tuple[int, ...],
    taps: Taps,
    stride: int,
    chunk: int,
    source_chunk: int,
    source_lanes: int,
    is_ragged: bool,
    streams: bool,
) -> tuple[Tile, Tile]:
    """Of the result and of the source. `stride` is the rows'."""
    tall, wide, *lanes = shape
    gaps = (1, 1) if tall == 1 else (stride, 1) if taps.is_transposed else (1, stride)
    own = Axis(tall, gap=gaps[0]), Axis(wide), *map(Axis, lanes)
    result = Tile(own, math.gcd(chunk, shape[-1]), is_ragged, streams=streams)
    axes = Axis(tall, gap=gaps[1], may_start_outside=not lanes), taps.source(wide, are_lanes=not lanes)
    return result, Tile((*axes, *[Axis(source_lanes)] * len(lanes)), source_chunk, is_ragged, streams=streams)


def tiled(layer: Layer, row: FilterRow, shapes: list[tuple[int, ...]]) -> list[Candidate]:
    problem, x, taps, traits = layer.problem, layer.source, row.taps, layer.device.traits
    (batch, channels, depth, height, width), chunk = layer.shape, layer.lanes if layer.is_gpu else 1
    layers, rows = (-(-layer.window[a] // (layer.slides[a][0] if layer.is_transposed else 1)) for a in (0, 1))
    turns, are_filters_last = layer.summed * layers * row.sections, layer.is_last and _are_filters_last(layer)
    formula, operands = arguments.formula(getattr(problem, "activation", None), x), fused_operands(problem)
    views = (view(x), _weight_view(layer), view(operands[3]), view(problem.out))
    scalars = (
        (layer.source_shape, layer.shape),
        views,
        (Divisor(layer.per_group), layer.summed),
        (turns, (Divisor(layers), Divisor(row.sections))),
        (layer.loop(0), layer.loop(1), (row.shift, row.step)),
        formula.parameters,
    )
    options = (
        taps,
        are_filters_last if layer.is_last else views[1][5] in (0, 1),
        turns > 1 or x.rank == 5,
        layer.window[2] - (row.sections - 1) * taps.length,
    )
    pointers = tuple([arguments.known_memory(tensor, x, traits) for tensor in operands])
    largest = 4 * LONGEST_REACH * max(map(abs, views[0][3:] + views[1][5:] + views[2][3:] + views[3][3:]))
    along_rows = layer.is_gpu and not layer.is_last and layer.chunk(x, row.shift, row.step * (row.sections > 1))
    nbytes, found = problem.nbytes, []
    for shape in shapes:
        lanes = shape[2] if layer.is_last else 1
        source_lanes = lanes if layer.is_depthwise else 1
        source_chunk = math.gcd(along_rows, taps.advance(shape[1])) if along_rows else math.gcd(chunk, source_lanes)
        result, source = _tiles(
            shape, taps, layer.slides[1][0], chunk, source_chunk, source_lanes, not layer.is_gpu, layer.streams
        )
        space = (depth, result.axes[0].tiles_along(height), -(-width // shape[1]))
        counts = (*space, -(-channels // lanes)) if layer.is_last else (channels, *space)
        launch = Launch(
            "depthwise.sliding",
            (formula.name, result, source, *options),
            pointers,
            (tuple(map(Divisor, counts)), *scalars),
            batch * math.prod(counts),
            largest_index=largest,
        )
        work = Work(
            nbytes * (2 if layer.streams and lanes == layer.lanes else 1),  # one cache line of each pixel is slow
            (result.chunk if layer.is_gpu else layer.lanes) * x.itemsize,
            *_effort(result, source, taps, turns * rows, formula.operations, are_filters_last),
        )
        name = tile_name(result).removeprefix("1x" * layer.is_last)
        found.append(on_own_operands(problem, offer(f"{layer.name}-{name}", launch, work, layer.device)))
    return found


@functools.lru_cache(256)
def _effort(
    result: Tile, source: Tile, taps: Taps, filter_rows: int, epilogue: int, are_filters_last: bool
) -> tuple[float, float, int, float]:
    """The fields of `Work` that describe one work-item."""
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
