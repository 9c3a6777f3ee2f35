"""Launches of `kernels/filter_sums.py`, for the weight gradient."""

import math
from typing import NamedTuple

import numpy as np

from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import ENGINE, Work, offer, tile_name
from pyhipdnn._engines.partials import Sets
from pyhipdnn._ops.conv.depthwise.layers import LONGEST_REACH, Layer
from pyhipdnn._ops.conv.launches import five_axes, view
from pyhipdnn._ops.conv.rewrites import TEMPORARY_BYTES
from pyhipdnn.kernels.lang.launch import Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Group, Taps, Tile

_MOST_TERMS = 256
"""In one sum of a work-item. Even equal terms, which all round one way, then keep the bound."""
_FILTERS_AT_ONCE, _WIDEST_IN_STRIPS = 8, 32
_BYTES_IN_A_STREAMED_PART = 100 << 10
"""A CPU's second cache has room for one such part and the next."""
_GPU_SLOTS, _DEPENDENT_SHARE = 1.8, 0.2


class Division(NamedTuple):
    tile: tuple[int, ...]
    """Of dy: rows and columns, and channels if those are last."""
    section: tuple[int, int]
    """The most rows and columns of the filter that a work-item sums."""
    group: Group
    items_per_unit: int = 512
    """On a GPU. More work-items hide more latency, and leave more partial results."""
    in_strips: bool = False
    """On a CPU; see `kernels/strip_products.py`."""
    streamed_tiles: int = 0
    """If not 0, a part has only so many tiles, and the cache is asked for the whole of the next one meanwhile."""


def candidates(layer: Layer) -> list[Candidate]:
    return [summed(layer, (_on_gpu if layer.is_gpu else _on_cpu)(layer))]


def _on_cpu(layer: Layer) -> Division:
    lanes, (height, width), is_small = layer.lanes, layer.shape[3:], math.prod(layer.window[1:]) <= 9
    section, group = ((3, 3), Group(8)) if is_small else ((1, 16), Group(32))
    if layer.is_last:
        tile = (1, layer.strip_length(4) if width % 7 else 7, lanes)
        streamed = _streamed_tiles(layer, tile[1])
        return Division(
            tile, section, Group() if streamed else group, in_strips=layer.is_depthwise, streamed_tiles=streamed
        )
    # Strips spare shuffles and masks, of which a small filter or a wide plane has few.
    if not is_small and height > 1 and width <= _WIDEST_IN_STRIPS and layer.window[1] > 3 and layer.slides[1][2] <= 2:
        return Division((layer.strip_length(3), layer.strip_lanes(width)), (8, 1), Group(8), in_strips=True)
    return Division((7, 8) if width <= 8 else (4, lanes * (1 + (width > lanes))), section, Group(8))


def _streamed_tiles(layer: Layer, columns: int) -> int:
    """With a stride, a depthwise layer does little with each element, and so waits for the memory."""
    problem, order = layer.problem, channels_last(layer.source.rank)
    is_suited = layer.is_depthwise and layer.slides[1][0] > 1 and layer.window[0] == 1
    if not (is_suited and layer.source.is_dense(order) and layer.tiled.is_dense(order)):
        return 0
    all_tiles = math.prod(layer.shape[:4]) // layer.shape[1] * -(-layer.shape[4] // columns)
    tiles = _BYTES_IN_A_STREAMED_PART * all_tiles // problem.nbytes
    # Each part leaves a partial result as large as the filters.
    room = min(problem.nbytes // 4, TEMPORARY_BYTES["cpu"])
    return tiles if tiles > 1 and -(-all_tiles // tiles) * problem.out.nbytes <= room else 0


def _on_gpu(layer: Layer) -> Division:
    """These won a search on an H200."""
    lanes, itemsize, (_, rows, columns) = layer.lanes, layer.tiled.itemsize, layer.window
    if layer.is_last and not layer.is_depthwise and columns <= 3:
        return Division((2, 4, min(lanes, 8 // itemsize)), (3, 3), Group(4, 8))
    if layer.is_last and columns <= 3:
        return Division((1, 7, lanes), (1, 3), Group(4, 8), 384 if itemsize == 2 else 1536)
    if layer.is_last:
        return Division((1, 14, min(lanes, 8 // itemsize)), (1, 8), Group(4, 8))
    if columns > 11 or (rows == 1 and lanes > 2):
        return Division((4, 8) if lanes > 2 else (2, 7 * lanes), (1, LONGEST_REACH // itemsize * 2), Group(32), 1536)
    if columns >= 7 and lanes == 8:
        return Division((4, 8), (7, 11), Group(8), 768)
    tile = (4 if layer.shape[3] % 7 else 7, min(lanes, 4)) if lanes > 1 else (1, 7)
    return Division(tile, (7 if itemsize < 8 else 3, 11), Group(32), 1536 if rows * columns <= 9 else 512)


def _taps(layer: Layer, axis: int, most: int) -> Taps:
    """Sections are about equally long. Only along the lanes is the padding fixed, which keeps accesses aligned."""
    (stride, before, dilation), count = layer.slides[axis], layer.window[axis]
    length = -(-count // -(-count // min(most, (LONGEST_REACH - 1) // dilation + 1)))
    is_fixed = axis == 2 and not layer.is_last and length == count and before <= (count - 1) * dilation
    return Taps(length, stride, dilation, before * is_fixed)


def summed(layer: Layer, division: Division) -> Candidate:
    problem, device, x, dy, group = layer.problem, layer.device, layer.source, layer.tiled, division.group
    (batch, filters, depth, height, width), (tall, wide, *channels) = layer.shape, division.tile
    window = rows, columns = _taps(layer, 1, division.section[0]), _taps(layer, 2, division.section[1])
    tall, lanes = tall if height > 1 and rows.dilation <= 2 else 1, math.prod(channels)
    sections = (layer.window[0], -(-layer.window[1] // rows.length), -(-layer.window[2] // columns.length))
    slides = [(dilation, before) for _, before, dilation in layer.slides]
    slides[2] = (columns.dilation, slides[2][1] - columns.before)

    chunk = math.gcd(layer.lanes, division.tile[-1]) if layer.is_gpu else 1
    source_lanes = lanes if layer.is_depthwise else 1
    source_chunk = math.gcd(chunk, source_lanes)
    if layer.is_gpu and not layer.is_last:
        step = columns.length * columns.dilation * (sections[2] > 1)
        source_chunk = layer.chunk(x, columns.advance(wide), slides[2][1], step)
    gradients = Tile((Axis(tall), Axis(wide), *map(Axis, channels)), chunk, not layer.is_gpu, streams=layer.streams)
    axes = rows.source(tall, are_lanes=False), columns.source(wide, are_lanes=not layer.is_last)
    source = Tile((*axes, *[Axis(source_lanes)] * layer.is_last), source_chunk, not layer.is_gpu, streams=layer.streams)
    spread = 1 if layer.is_gpu or layer.is_last else wide

    counts = (depth, -(-height // tall), -(-width // wide))
    slots = (layer.summed, *sections, -(-filters // lanes)) if layer.is_last else (filters, layer.summed, *sections)
    tiles, most_turns = batch * math.prod(counts), max(_MOST_TERMS * spread // (tall * wide), 1)
    if layer.is_gpu:
        wanted = device.traits.units * division.items_per_unit // (group.size * math.prod(slots))
        turns = min(-(-tiles // (max(wanted, 1) * group.size)), most_turns)
    else:  # it adds the members' sums one after another, which counts too
        turns = min(max(most_turns // 2, 1), division.streamed_tiles or most_turns)
    parts = -(-tiles // (turns * group.size))
    w_shape = five_axes(problem.out.shape, 1)
    scene = ((layer.shape, layer.source_shape), (view(dy), view(x)), tuple([stride for stride, _, _ in layer.slides]))
    scalars = (
        *(tuple(map(Divisor, each)) for each in (slots, counts)),
        (turns, tiles),
        w_shape,
        Divisor(layer.per_group),
        tuple(slides),
        scene,
        (turns * math.prod(slots), *(np.float64(t.size / (tiles * math.prod(slots))) for t in (dy, x))),
    )
    partials = Tensor.dense(x.compute_dtype, (parts, problem.out.size))
    launch = Launch(
        "filter_sums.partial",
        (gradients, source, window, group, spread, layer.is_gpu, division.in_strips, division.streamed_tiles > 0),
        (Memory(dy.dtype), Memory(x.dtype), Memory(partials.dtype)),
        scalars,
        -(-parts * math.prod(slots) // group.gap) * group.span,
        group.block(device.traits.wave),
        max(partials.size, 4 * LONGEST_REACH * max(map(abs, view(x)[3:] + view(dy)[3:]))),
    )
    sums, loaded = rows.length * columns.length * lanes, source.size + gradients.size
    run, slots_each = (source_chunk, _GPU_SLOTS) if layer.is_gpu else (source.shape[-1], 1)
    turns_taken = tiles / (parts * group.size)
    operations = turns_taken * (tall * wide * sums + loaded) + 4 * sums * group.size.bit_length()
    moves = 100 + turns_taken * (60 + 4 * loaded / run)
    access, registers = (chunk if layer.is_gpu else layer.lanes) * x.itemsize, 32 + sums + loaded * x.itemsize // 4
    work = Work(
        problem.nbytes + partials.nbytes,
        access,
        slots_each * operations,
        slots_each * moves,
        registers,
        _DEPENDENT_SHARE,
    )

    chain, operands = Chain(), operand_slots(problem)
    room = chain.temporary(partials)
    chain.add(offer("partial", launch, work, device), operands["dy"], operands["x"], room)
    chain.add(_totals(layer, partials), room, operands["out"])
    name = f"{layer.name}-{tile_name(gradients)}-by{rows.length}x{columns.length}"
    return chain.finish(ENGINE, f"{name}-streamed" if division.streamed_tiles else name)


def _totals(layer: Layer, partials: Tensor) -> Candidate:
    dw, device, (parts, size) = layer.problem.out, layer.device, partials.shape
    (filters, *taps), (filter_stride, *strides) = five_axes(dw.shape, 1), view(dw)
    pointers, of_dw = (Memory(partials.dtype), Memory(dw.dtype)), (*strides, filter_stride)
    if layer.is_gpu:
        order = (tuple(map(Divisor, (*taps[1:], filters))), of_dw)
        return Sets(1, parts, size, 1).launch("filter_sums.totals", (), pointers, order, device)
    runs = -(-filters // _FILTERS_AT_ONCE)
    launch = Launch(
        "filter_sums.totals_in_lanes",
        (Tile((Axis(_FILTERS_AT_ONCE),), ragged=True),),
        pointers,
        ((parts, size, filters), tuple(map(Divisor, (*taps[1:], runs))), of_dw),
        math.prod(taps) * runs,
    )
    return offer("totals", launch, Work(partials.nbytes, 16, 16 * _FILTERS_AT_ONCE * parts, 100), device)
