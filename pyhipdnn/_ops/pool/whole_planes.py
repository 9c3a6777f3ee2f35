"""Candidates for global pooling, where one window holds a whole plane. The GPU's tiles won a sweep on large arrays."""

import math
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._core.tensor import INDEX_DTYPE, Tensor
from pyhipdnn._devices import Device, Traits
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.buffering import USUAL_ROOM, Banding, LocalRoom, OperandRows, buffered
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import ENGINE, Work, offer, tile_name
from pyhipdnn._engines.planes import Planes
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.views import plane_size, pointers, touched, widest_chunk
from pyhipdnn.kernels.lang.launch import (
    MAX_BLOCK,
    SHORT_INDEX_LIMIT,
    USUAL_BLOCK,
    WIDEST_BYTES,
    Divisor,
    Launch,
    Memory,
)
from pyhipdnn.kernels.lang.tiles import Axis, Group, Tile

_BUSY_ITEMS_PER_UNIT = 448
"""With fewer work-items than this, groups grow. Then planes are cut into parts, and a second launch combines those."""
_STEPS_WORTH_A_PART = 4
_PLANE_WORTH_FOLDING, _MOST_FOLDED_CHANNELS = 1024, 1 << 16
"""With more channels, a lane could not find its pixel by a division of floats."""
_ROOM_FOR_SMALL_PLANES = LocalRoom(128, 25 << 10)
_SPLIT_SECTORS = 1.1
"""What a GPU's bytes count for where channels are odd, so that a wave's accesses begin and end within sectors."""


class Traversal(NamedTuple):
    tile: Tile
    group: Group
    pixels: int = 1
    """In a row of the tile. Several keep the accesses wide where channels are odd, but need a second launch."""


def candidates(problem: Pooling, planes: Planes, device: Device) -> list[Candidate]:
    if plane_size(problem) >= SHORT_INDEX_LIMIT:  # positions have 32 bits
        return []
    if problem.is_backward:
        return backward(problem, planes, _written_tile(problem, planes, device.traits), device)
    traversals = _traversal(problem, planes, device.traits), *_folded(problem, planes, device.traits)
    return [forward(problem, planes, traversal, device) for traversal in traversals]


def _chunk(problem: Pooling, planes: Planes) -> int:
    if planes.inner > 1:
        return widest_chunk(problem, planes.inner)
    return arguments.widest_chunk(problem.first, [problem.image])


def _traversal(problem: Pooling, planes: Planes, traits: Traits) -> Traversal:
    if not traits.is_gpu:
        vector = arguments.cpu_lanes(problem.first, traits)
        vectors = 4 if planes.inner >= 4 * vector else 1  # of one pixel, so that memory is read in long runs
        return Traversal(Tile((Axis(4), Axis(vectors * vector)), ragged=True), Group())
    lanes, plane, busy = _chunk(problem, planes), plane_size(problem), traits.units * _BUSY_ITEMS_PER_UNIT
    if planes.inner > 1:
        tile, columns = Tile((Axis(8), Axis(lanes)), lanes), planes.inner // lanes
        gap = min(arguments.power_of_two(columns), 8 if lanes > 1 else 32)
        size = next((size for size in (1, 4) if planes.outer * columns * size >= busy), MAX_BLOCK // gap)
        size = min(size, arguments.power_of_two(-(-plane // 8)))
        return Traversal(tile, Group(size, gap if size > 1 else 1))
    tile = Tile((Axis(4 if plane % lanes else 8), Axis(lanes)), lanes, ragged=problem.image.size % lanes > 0)
    rows = -(-(plane + lanes - 1) // lanes)  # of a whole plane, whose first load may start early
    if lanes == 8 and plane % lanes and "indices" in touched(problem) and rows <= 8:
        whole = tile._replace(axes=(Axis(rows), Axis(lanes)), whole_rows=max(rows - 2, 0))
        return Traversal(whole, Group())  # a group's search would cost more
    return Traversal(
        tile, Group(min(arguments.power_of_two(-(-plane // tile.size)), 32 if planes.outer * 32 >= busy else 128))
    )


def _folded(problem: Pooling, planes: Planes, traits: Traits) -> list[Traversal]:
    """For large planes of odd channels."""
    x, is_suited = problem.first, plane_size(problem) >= _PLANE_WORTH_FOLDING and planes.inner <= _MOST_FOLDED_CHANNELS
    has_narrow_accesses = traits.is_gpu and planes.inner > 1 and _chunk(problem, planes) == 1
    if not (is_suited and has_narrow_accesses) or (widest := arguments.widest_chunk(x, [x])) < 4:
        return []
    if (gap := arguments.power_of_two(planes.inner)) < 32:
        rows, lanes, group, pixels = 8, widest, Group(USUAL_BLOCK // gap, gap), widest
    else:  # a row of 16 pixels keeps enough work-items busy without groups, and is aligned to 32 bytes
        rows, lanes, group, pixels = 12, 4, Group(), 16
    return [Traversal(Tile((Axis(rows), Axis(lanes)), lanes, ragged=x.size % lanes > 0), group, pixels)]


def _parts(problem: Pooling, planes: Planes, traversal: Traversal, traits: Traits) -> int:
    if not traits.is_gpu:
        return 1
    (rows, lanes), size = traversal.tile.shape, traversal.group.size
    items = planes.outer * -(-planes.inner * traversal.pixels // lanes) * size
    period = rows * size * (traversal.pixels if planes.inner > 1 else lanes)
    most = plane_size(problem) // (_STEPS_WORTH_A_PART * period)
    return max(min(traits.units * _BUSY_ITEMS_PER_UNIT // items, most), 1)


def forward(problem: Pooling, planes: Planes, traversal: Traversal, device: Device) -> Candidate:
    plane, memories = plane_size(problem), pointers(problem)
    if (parts := _parts(problem, planes, traversal, device.traits)) * traversal.pixels == 1:
        return _reduce(problem, planes, traversal, device, memories, plane, plane, 1 / plane)
    unit = math.lcm(traversal.tile.size, traversal.pixels)
    length = -(-plane // (parts * unit)) * unit
    count = -(-plane // length) * traversal.pixels
    partials = Tensor.dense(problem.first.compute_dtype, (planes.outer, count, planes.inner))
    chain, (x, y, *indices), between = Chain(), operand_slots(problem).values(), Memory(partials.dtype)
    has_indices, maxima = "indices" in touched(problem), chain.temporary(partials)
    labels = [chain.temporary(partials.like(dtype=INDEX_DTYPE))] if has_indices else []
    into_parts = (memories[0], between, *[Memory(INDEX_DTYPE) for _ in indices])
    first = _reduce(problem, planes, traversal, device, into_parts, plane, length, 1 / plane)
    chain.add(first, x, maxima, *(labels or indices))
    from_parts = (between, *[Memory(INDEX_DTYPE) for _ in labels], *memories[1:])
    narrow, kernel = _through_parts(traversal, count), "best_parts" if labels else "whole_planes"
    second = _reduce(problem, planes, narrow, device, from_parts, count, count, 1, kernel)
    chain.add(second, maxima, *labels, y, *indices)
    return chain.finish(ENGINE, f"{first.name}-parts")


def _through_parts(first: Traversal, count: int) -> Traversal:
    """For the second launch."""
    if first.pixels == 1:
        return Traversal(Tile((Axis(4), Axis())), first.group)
    return Traversal(Tile((Axis(8), Axis())), Group(8, 32) if count > 16 else Group())


def _reduce(
    problem: Pooling,
    planes: Planes,
    traversal: Traversal,
    device: Device,
    memories: tuple[Memory, ...],
    plane: int,
    length: int,
    scale: float,
    kernel: str = "whole_planes",
) -> Candidate:
    """One launch, which gives a result for each `length` positions of each plane."""
    (tile, group, pixels), is_last, lanes = traversal, planes.inner > 1, traversal.tile.shape[1]
    parts, columns = -(-plane // length), -(-planes.inner * pixels // (lanes * group.gap)) * group.gap
    size = planes.outer * plane * planes.inner
    # Odd channels start at a whole row of folded pixels, and odd planes at a whole access.
    unit_of_starts = pixels if is_last or not plane % tile.chunk else lanes
    grid = ((Divisor(parts), Divisor(columns)), plane, length, planes.inner, size)
    items = planes.outer * parts * columns * group.size
    launch = Launch(
        f"{problem.reduction}_pool.{kernel}",
        (tile, group, is_last, unit_of_starts, "indices" in touched(problem)),
        memories,
        (grid, *_factor(problem, scale)),
        items,
        group.block(device.traits.wave),
        largest_index=tile.size * group.size * pixels * planes.inner,
    )
    each, itemsize = size / items, problem.first.itemsize
    nbytes = size * itemsize * (_SPLIT_SECTORS if is_last and lanes == 1 else 1)
    work = Work(nbytes, tile.chunk * itemsize, 2 * each, 80 + 6 * each / lanes, 24 + tile.size, 0.25)
    return offer(f"whole-{tile_name(tile)}-of{group.size}", launch, work, device)


def _factor(problem: Pooling, scale: float) -> tuple[Any, ...]:
    """Only a sum is scaled."""
    return () if problem.reduction == "max" else (np.float64(scale),)


def _written_tile(problem: Pooling, planes: Planes, traits: Traits) -> Tile:
    lanes = _chunk(problem, planes) if traits.is_gpu else arguments.cpu_lanes(problem.first, traits)
    if planes.inner > 1:
        rows = 8 if lanes * problem.first.itemsize == 2 and planes.inner >= 32 else 4
        return Tile((Axis(rows), Axis(lanes)), lanes if traits.is_gpu else 1, ragged=not traits.is_gpu)
    lanes = min(lanes, 1 << (plane_size(problem).bit_length() - 1))
    return Tile((Axis(), Axis(lanes)), lanes if traits.is_gpu else 1, ragged=True)


def backward(problem: Pooling, planes: Planes, tile: Tile, device: Device) -> list[Candidate]:
    (rows, lanes), plane, size = tile.shape, plane_size(problem), problem.out.size
    if planes.inner > 1:
        counts = (-(-plane // rows), -(-planes.inner // lanes))
        grid, items = (tuple(map(Divisor, counts)), plane, planes.inner), planes.outer * math.prod(counts)
    else:
        grid, items = ((Divisor(plane),), plane, planes.outer), -(-size // lanes)
    factory, scalars = f"{problem.reduction}_pool.whole_planes_backward", (grid, *_factor(problem, 1 / plane))
    # Each work-item writes so little that smaller blocks could not be started fast enough.
    launch = Launch(factory, (tile, planes.inner > 1), pointers(problem), scalars, items, MAX_BLOCK, size)
    work = Work(problem.nbytes, lanes * problem.first.itemsize, 2 * tile.size, 50 + 4 * rows)
    found = [offer(name := f"whole-{tile_name(tile)}", launch, work, device)]
    if device.traits.is_gpu and planes.inner % 2 and planes.inner > 1 and problem.first.itemsize == 2:
        operands = [*[None] * len(problem.INPUTS), OperandRows(problem.out, plane, rows, tile.axes[0], 1)]
        banding = Banding(planes.outer, counts[0], operands, len(problem.INPUTS))
        found += buffered(name, launch, work, banding, USUAL_ROOM, device)
    return found


def from_small_planes(problem: Pooling, planes: Planes, device: Device) -> list[Candidate]:
    """A maximum's gradient from x in one launch, if local memory has room for a plane for each work-item."""
    plane, room = plane_size(problem), _ROOM_FOR_SMALL_PLANES
    if not device.traits.is_gpu or planes.inner > 1 or 2 * plane * problem.first.itemsize * room.block >= room.nbytes:
        return []
    launch = Launch("max_pool.small_planes_backward", (), pointers(problem), (plane,), planes.outer)
    x, dx = (OperandRows(tensor) for tensor in (touched(problem)["x"], problem.out))
    banding = Banding(planes.outer, 1, [None, x, None, dx], len(problem.INPUTS))
    work = Work(problem.nbytes, WIDEST_BYTES, 6 * plane, 4 * plane)
    return buffered("whole-1x1", launch, work, banding, room, device)
