"""Candidates for LRN."""

import functools
import math
from typing import Any

import numpy as np

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.buffering import Banding, LocalRoom, OperandRows, buffered
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import ENGINE, Work, cheapest, offer, tile_name
from pyhipdnn._engines.steps import through_copies
from pyhipdnn._ops.lrn.problem import LRNProblem
from pyhipdnn._ops.lrn.tiles import (
    NO_REACH,
    DenseView,
    Descent,
    buffered_tiles,
    dense_view,
    flat_tiles,
    paired_planes,
    tiles,
    walks,
)
from pyhipdnn.kernels.lang.launch import MAX_BLOCK, USUAL_BLOCK, Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_RANK = 5


def specialised(problem: LRNProblem, device: Device) -> list[Candidate]:
    layout = dense_view(problem)
    return _each_tile(problem, device, layout) if layout else _staged(problem, device)


def _each_tile(problem: LRNProblem, device: Device, layout: DenseView) -> list[Candidate]:
    rooms = buffered_tiles(problem, layout, device.traits)
    return [
        *(tiled(problem, device, layout, tile) for tile in tiles(problem, layout, device.traits)),
        *(walking(problem, device, layout, walk) for walk in walks(problem, layout, device.traits)),
        *(flat(problem, device, layout, tile) for tile in flat_tiles(problem, layout, device.traits)),
        *(in_pairs(problem, device, layout, rows) for rows in paired_planes(problem, layout, device.traits)),
        *(candidate for pair in rooms for candidate in through_buffers(problem, device, layout, *pair)),
    ]


def _staged(problem: LRNProblem, device: Device) -> list[Candidate]:
    """Views with gaps, copied into or out of dense temporaries for a tiled kernel. Dense operands are never copied."""
    given = {name: tensor for name in (*problem.INPUTS, *problem.OUTPUTS) if (tensor := getattr(problem, name))}
    order = next((tensor.order for tensor in given.values() if tensor.is_dense()), problem.x.order)
    dense = {name: Tensor.dense(t.dtype, t.shape, order) for name, t in given.items() if not t.is_dense()}
    inner = problem.replace(**dense)
    if not (layout := dense_view(inner)):
        return []
    return [through_copies("staged", problem, dense, cheapest(_each_tile(inner, device, layout)), device)]


def _parameters(problem: LRNProblem) -> tuple[Any, ...]:
    return _rounded(problem.x.compute_dtype, problem.alpha, problem.divisor, problem.beta, problem.k)


@functools.lru_cache(256)
def _rounded(dtype: str, alpha: float, divisor: int, beta: float, k: float) -> tuple[Any, ...]:
    return tuple(np.array([float(np.array(alpha, dtype)) / divisor, beta, k], dtype))


def _pointers(problem: LRNProblem) -> tuple[Memory, ...]:
    scale = Tensor.dense(problem.x.compute_dtype, ())
    return tuple([arguments.memory(tensor, scale) for tensor in problem.operands])


def _shared_options(problem: LRNProblem) -> tuple[bool, bool]:
    """`is_three_quarters` and `has_scale`, with which every tiled kernel's options end."""
    return problem.beta == 0.75, problem.scale is not None


def _name(layout: DenseView, tile: Tile) -> str:
    if tile.axes[-1].gap > 1:  # the released name says four lanes, also for float64, which has two
        return f"{layout.name}-{tile.shape[0]}x4s"
    is_exact = layout.name in ("squares", "pixels") and any(axis.is_whole for axis in tile.axes)
    return f"{layout.name}-{tile_name(tile)}{'-exact' * is_exact}"


def tiled(problem: LRNProblem, device: Device, layout: DenseView, tile: Tile) -> Candidate:
    return offer(_name(layout, tile), *_tiled_launch(problem, layout, tile), device)


def through_buffers(
    problem: LRNProblem, device: Device, layout: DenseView, tile: Tile, room: LocalRoom
) -> list[Candidate]:
    """For a tile of whole columns."""
    planes, height, _ = layout.shape
    operands = [OperandRows(t, height, height, tile.axes[0], 1) if t else None for t in problem.operands]
    launch, work = _tiled_launch(problem, layout, tile)
    banding = Banding(planes, bands=1, operands=operands, inputs=1)
    return buffered(_name(layout, tile), launch, work, banding, room, device)


def _tiled_launch(problem: LRNProblem, layout: DenseView, tile: Tile) -> tuple[Launch, Work]:
    is_backward, options = problem.is_backward, (tile, layout.reaches, *_shared_options(problem))
    items, grid = tile.grid(layout.shape)
    factory = "lrn.backward" if is_backward else "lrn.forward"
    # Where rows are not aligned, a longer block has fewer ends that share a cache line with another block.
    block = MAX_BLOCK if layout.name == "planes" and tile.chunk == 1 else USUAL_BLOCK
    launch = Launch(factory, options, _pointers(problem), (grid, _parameters(problem)), items, block)

    halo, _ = tile.halo_and_padding(layout.reaches)
    wide = tile.widened(halo)
    loaded = wide.widened(halo) if is_backward and not problem.scale else wide
    scaled = wide if is_backward else tile
    operations = _operations(problem, loaded.size, scaled.size)
    operations += tile.size * 2 * problem.size ** len(problem.window_axes) if is_backward else 0
    run = tile.shape[-1] if tile.ragged else tile.chunk
    accesses = (loaded.size + tile.size + wide.size * is_backward) / run
    registers = 24 + (loaded.size + wide.size * is_backward)
    nbytes = problem.nbytes * (loaded.size / tile.size) ** 0.1  # most of a halo comes from the cache
    nbytes *= 1 + 0.02 * tile.chunk * tile.contiguous  # longer runs leave wider gaps between a wave's stores
    return launch, Work(nbytes, run * problem.x.itemsize, operations, 20 * len(tile.axes) + 4 * accesses, registers)


def _operations(problem: LRNProblem, loaded: int, scaled: int) -> int:
    return 3 * loaded + scaled * (problem.size.bit_length() + (6 if problem.beta == 0.75 else 30))


def walking(problem: LRNProblem, device: Device, layout: DenseView, walk: Descent) -> Candidate:
    tile, most_steps, looks_ahead, in_pairs = walk
    rows, height = tile.shape[0], layout.shape[1]
    strips = -(-height // (rows * most_steps))
    steps = -(-height // (rows * strips))
    strip = tile._replace(axes=(Axis(rows * steps), *tile.axes[1:]))
    items, grid = strip.grid(layout.shape)
    options: tuple[Any, ...] = (tile, layout.reaches, *_shared_options(problem), looks_ahead)
    scalars = (grid, steps, _parameters(problem))
    factory, wide = "lrn_within.walking", strip.widened(strip.halo_and_padding(layout.reaches)[0])
    loaded, scaled, registers = wide.size, strip.size, 24 + tile.widened(layout.reaches).size
    if problem.is_backward:
        factory, options = "lrn_within.walking_backward", (*options, in_pairs, problem.x.dtype != "float16")
        loaded, scaled, registers = wide.widened(layout.reaches).size + wide.size, wide.size, 2 * registers
    launch = Launch(factory, options, _pointers(problem), scalars, items)

    nbytes, others = problem.nbytes * (loaded / strip.size) ** 0.1, 60 + 4 * (loaded + strip.size) / tile.chunk
    work = Work(nbytes, tile.chunk * problem.x.itemsize, _operations(problem, loaded, scaled), others, registers)
    return offer(f"{_name(layout, tile)}-walking", launch, work, device)


def flat(problem: LRNProblem, device: Device, layout: DenseView, tile: Tile) -> Candidate:
    x, (_, height, width) = problem.x, layout.shape
    skew = (width + tile.chunk // 2) % tile.chunk - tile.chunk // 2
    options = (tile, problem.reach, skew, device.traits.wave, *_shared_options(problem))
    scalars = (x.size, Divisor(height * width), Divisor(width), _parameters(problem))
    launch = Launch("lrn_within.flat", options, _pointers(problem), scalars, -(-x.size // tile.size))

    loaded = tile.widened(layout.reaches).size
    masks = 2 * loaded * (height * width < device.traits.wave * tile.size)  # every wave then meets a plane's end
    operations = _operations(problem, loaded, tile.size) + masks
    work = Work(problem.nbytes, tile.chunk * x.itemsize, operations, 90, 24 + loaded // 2)
    return offer(f"flat-{tile_name(tile)}", launch, work, device)


def in_pairs(problem: LRNProblem, device: Device, layout: DenseView, rows: int) -> Candidate:
    outer, channels, plane = layout.shape
    counts, loaded = (-(-channels // rows), (plane + 1) // 2), rows + problem.size - 1
    options = (rows, problem.reach, problem.beta == 0.75)
    scalars = (tuple(map(Divisor, counts)), (channels, plane), _parameters(problem))
    launch = Launch("lrn_pairs.forward", options, _pointers(problem), scalars, outer * math.prod(counts))

    nbytes = problem.nbytes * (counts[0] * loaded / channels) ** 0.1
    operations, others = _operations(problem, 2 * loaded, 2 * rows), 60 + 4 * (loaded + rows)
    work = Work(nbytes, 2 * problem.x.itemsize, operations, others, 24 + 2 * loaded, 0.5)
    return offer(f"planes-{rows}x2-pairs", launch, work, device)


def general(problem: LRNProblem, device: Device) -> Candidate:
    if not problem.is_backward:
        return _looping_launch(problem, device, "lrn.looping_forward", problem.operands)
    if problem.scale:
        return _looping_launch(problem, device, "lrn.looping_backward", problem.operands)
    # Working out each neighbour's scale again would cost the square of the window.
    scale, chain, slots = problem.out.like(dtype=problem.x.compute_dtype), Chain(), operand_slots(problem)
    slots["scale"] = chain.temporary(scale)
    chain.add(
        _looping_launch(problem, device, "lrn.looping_forward", (problem.x, None, scale)),
        slots["x"],
        None,
        slots["scale"],
    )
    chain.add(general(problem.replace(scale=scale), device), *slots.values())
    return chain.finish(ENGINE, "looping")


def _looping_launch(problem: LRNProblem, device: Device, factory: str, tensors: tuple[Tensor | None, ...]) -> Candidate:
    x, order, is_backward = problem.x, problem.out.order, factory.endswith("backward")

    def walked(values: Any, filler: int) -> tuple[int, ...]:
        return (*[filler] * (_RANK - x.rank), *(values[axis] for axis in order))

    reach = problem.reach[::-1] if is_backward else problem.reach
    window = [
        (walked([int(a == axis) for a in range(x.rank)], 0), (x.shape[axis], *reach)) for axis in problem.window_axes
    ]
    window = [((0,) * _RANK, (1, *NO_REACH)), *window][-2:]
    views = tuple(walked(arguments.offsets(tensor, x.rank), 0) for tensor in tensors)
    scalars = (tuple(map(Divisor, walked(x.shape, 1)[1:])), views, tuple(window), _parameters(problem))
    stand_ins = (x, x, x.like(dtype=x.compute_dtype), x)
    pointers = tuple(map(arguments.memory, tensors, stand_ins))
    terms = math.prod(min(problem.size, x.shape[axis]) for axis in problem.window_axes)
    work = Work(problem.nbytes, x.itemsize, 0, 200 + terms * (80 if is_backward else 10))
    return offer("looping", Launch(factory, (), pointers, scalars, x.size), work, device)
