"""Candidates for batch norm, and for the sums that use its kernels without statistics."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.batchnorm.problem import Add, BatchNorm
from pyhipdnn.kernels.lang.launch import Divisor, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_PARAMETERS = ("mean", "var", "weight", "bias", "inv_std")
_ROW_PACKS = 256
"""Rows are at least this long, so that a block's accesses are contiguous and a CPU's prefetcher sees streams."""
_COLUMN_HEIGHT = 8


class Channels(NamedTuple):
    number: int
    plane: int
    """How many elements in a row share a channel."""


def specialised(problem: BatchNorm | Add, device: Device) -> list[Candidate]:
    if not arguments.share_dense_order((problem.x, problem.residual, problem.out), problem.out.order):
        return [_on_own_operands(problem, candidate) for candidate in _of_some_channels(problem, device)]
    found = list(_dense(problem, device))
    found += [] if device.traits.is_gpu else _loops(problem, device)
    return [_on_own_operands(problem, candidate) for candidate in found]


def general(problem: BatchNorm | Add, device: Device) -> Candidate:
    return _on_own_operands(problem, strided(problem, device))


def _loops(problem: BatchNorm | Add, device: Device) -> list[Candidate]:
    """A CPU's square root and division are slow, so it gains from sharing them over more than a tile."""
    (count, plane), lanes = _channels(problem), 2 * arguments.cpu_lanes(problem.x, device.traits)
    if plane >= 2 * lanes:
        return [planes(problem, device, Tile((Axis(lanes),), ragged=True))]
    run = Axis(16 if count % 32 else 32)
    # Wider dtypes are bound by memory, which prefers the dense kernel's streams.
    if problem.x.itemsize == 2 and _channels_in_pack(problem, run.elements, False) == "consecutive":
        return [columns(problem, device, Tile((run,), ragged=True))]
    return []


def _pitch(problem: BatchNorm | Add) -> int | None:
    """The elements from one of x's pixels to the next, if its channels are last and its pixels evenly spaced."""
    *outer, inner = order = problem.out.order
    rows = problem.x.arranged(order).merged(len(outer))
    is_last = inner == _channel_axis(problem) and rows and rows.is_whole and rows.steps[1] == 1
    return rows.steps[0] if rows and is_last else None


def _of_some_channels(problem: BatchNorm | Add, device: Device) -> list[Candidate]:
    """x is a slice of a channels-last array, as each layer of a DenseNet reads it."""
    x, out, is_gpu = problem.x, problem.out, device.traits.is_gpu
    if not (
        x.rank > 1 and arguments.share_dense_order((problem.residual, out), out.order) and (pitch := _pitch(problem))
    ):
        return []
    count = _channels(problem).number
    lanes = arguments.widest_chunk(x, (x, problem.residual, out), pitch, count) if is_gpu else 16
    if lanes * x.itemsize < 16 or _channels_in_pack(problem, lanes, is_gpu) != "consecutive":
        return []
    return [columns(problem, device, Tile((Axis(lanes),), lanes if is_gpu else 1, ragged=not is_gpu))]


def _on_own_operands(problem: BatchNorm | Add, candidate: Candidate) -> Candidate:
    """The kernels take batch norm's operands, of which a sum has only some."""
    if isinstance(problem, BatchNorm):
        return candidate
    chain, slots = Chain(), operand_slots(problem)
    chain.add(candidate, *(slots.get(name) for name in (*BatchNorm.INPUTS, "out")))
    return chain.finish(candidate.engine, candidate.name)


def _parameters(problem: BatchNorm | Add) -> list[Tensor | None]:
    return [getattr(problem, name, None) for name in _PARAMETERS]


def _channel_axis(problem: BatchNorm | Add) -> int | None:
    return problem.channel_axis if isinstance(problem, BatchNorm) else 1 if problem.bias else None


def _channels(problem: BatchNorm | Add) -> Channels:
    x, order, axis = problem.x, problem.out.order, _channel_axis(problem)
    if axis is None or x.shape[axis] == 1:
        return Channels(1, 1)
    return Channels(x.shape[axis], math.prod([x.shape[inner] for inner in order[order.index(axis) + 1 :]]))


def _pointers(problem: BatchNorm | Add, memory: Callable[[Tensor | None, Tensor], Memory]) -> tuple[Memory, ...]:
    x, parameters = problem.x, _parameters(problem)
    stand_in = next((p for p in parameters if p), Tensor.dense(x.compute_dtype, ()))
    return (
        memory(x, x),
        *[memory(p, stand_in) for p in parameters],
        memory(problem.residual, x),
        memory(problem.out, x),
    )


def _epsilon(problem: BatchNorm | Add) -> object:
    return arguments.reals(problem.x, problem.eps if isinstance(problem, BatchNorm) and problem.var else 0.0)[0]


def _channels_in_pack(problem: BatchNorm | Add, lanes: int, is_gpu: bool) -> str:
    count, plane = _channels(problem)
    if count == 1 or plane % lanes == 0:
        return "one" if is_gpu else "two"  # on a CPU the difference is not worth a compile
    if plane >= lanes:
        return "two"
    are_rows = all(p.is_dense() and p.alignment == 16 for p in _parameters(problem) if p)
    return "consecutive" if plane == 1 and count % lanes == 0 and are_rows else "any"


def _tiles(problem: BatchNorm | Add, device: Device) -> list[Tile]:
    x = problem.x
    if not device.traits.is_gpu:
        lanes = arguments.cpu_lanes(x, device.traits)
        sharing = _channels_in_pack(problem, 2 * lanes, False)
        rows, vectors = {"two": (2, 2), "consecutive": (4, 2), "any": (8, 1)}[sharing]
        return [Tile((Axis(rows), Axis(vectors * lanes)), ragged=True)]
    chunk = arguments.widest_chunk(x, (x, problem.residual, problem.out))
    if chunk * x.itemsize < 16:
        return [Tile((Axis(8), Axis()), ragged=True)]
    narrower = min(chunk, 4)
    shapes = {
        "one": [(1, chunk), (2, chunk)],
        "two": [(2, chunk), (4, narrower)],
        # Parameters for each lane need more rows to pay for them.
        "consecutive": [(chunk // 2, chunk), (4, narrower)],
        "any": [(chunk // 2, chunk), (max(chunk, 4), narrower)],
    }[_channels_in_pack(problem, chunk, True)]
    return [Tile((Axis(rows), Axis(lanes)), lanes, ragged=True) for rows, lanes in shapes]


def _dense(problem: BatchNorm | Add, device: Device) -> Iterator[Candidate]:
    x, (count, plane), formula = problem.x, _channels(problem), arguments.formula(problem.activation, problem.x)
    steps = tuple(map(arguments.channel_step, _parameters(problem)))
    of_channels = ((Divisor(count), Divisor(plane)), steps, _epsilon(problem), formula.parameters)
    pointers = _pointers(problem, functools.partial(arguments.known_memory, traits=device.traits))
    nbytes = problem.nbytes
    for tile in _tiles(problem, device):
        rows, lanes = tile.shape
        sharing, size = _channels_in_pack(problem, lanes, device.traits.is_gpu), rows * lanes
        packs = math.lcm(count * plane, lanes) // lanes
        packs *= -(-_ROW_PACKS // packs)
        packs = min(packs, -(-x.size // lanes))
        items, scalars = packs * -(-x.size // (packs * size)), (x.size, Divisor(packs), *of_channels)
        launch = Launch("batchnorm.dense", (formula.name, tile, sharing), pointers, scalars, items)
        sets = {"one": 1, "two": 2, "consecutive": lanes / 2, "any": 1.5 * lanes}[sharing]
        registers = 16 + size * (2 if problem.residual else 1) + (5 * lanes if sharing != "one" else 0)
        work = Work(nbytes, lanes * x.itemsize, size * (formula.operations + 5), 50 + 12 * rows + 25 * sets, registers)
        yield offer(f"dense-{tile_name(tile)}-{sharing}", launch, work, device)


def planes(problem: BatchNorm | Add, device: Device, tile: Tile) -> Candidate:
    x, (count, plane), formula = problem.x, _channels(problem), arguments.formula(problem.activation, problem.x)
    steps = tuple(map(arguments.channel_step, _parameters(problem)))
    scalars = (plane, Divisor(count), steps, _epsilon(problem), formula.parameters)
    pointers, packs = _pointers(problem, arguments.memory), -(-plane // tile.size)
    launch = Launch("batchnorm.planes", (formula.name, tile), pointers, scalars, x.size // plane)
    work = Work(problem.nbytes, tile.size * x.itemsize, packs * tile.size * (formula.operations + 5), 75 + 12 * packs)
    return offer(f"planes-{tile_name(tile)}", launch, work, device)


def columns(problem: BatchNorm | Add, device: Device, tile: Tile) -> Candidate:
    x, count, formula = problem.x, _channels(problem).number, arguments.formula(problem.activation, problem.x)
    steps, pixels, packs = tuple(map(arguments.channel_step, _parameters(problem))), x.size // count, count // tile.size
    scalars = (
        pixels,
        _pitch(problem) or count,
        _COLUMN_HEIGHT,
        Divisor(packs),
        steps,
        _epsilon(problem),
        formula.parameters,
    )
    pointers, items = _pointers(problem, arguments.memory), packs * -(-pixels // _COLUMN_HEIGHT)
    launch = Launch("batchnorm.columns", (formula.name, tile), pointers, scalars, items)
    operations = _COLUMN_HEIGHT * tile.size * (formula.operations + 5)
    work = Work(problem.nbytes, tile.size * x.itemsize, operations, 50 + 12 * (_COLUMN_HEIGHT + tile.size))
    return offer(f"columns-{tile_name(tile)}", launch, work, device)


def strided(problem: BatchNorm | Add, device: Device) -> Candidate:
    x, formula = problem.x, arguments.formula(problem.activation, problem.x)
    channel = [int(axis == _channel_axis(problem)) for axis in range(x.rank)]
    views = [*(arguments.offsets(tensor, x.rank) for tensor in (x, problem.residual, problem.out)), channel]
    walk = arguments.walk(problem.out, views, device.traits, constant=channel)
    steps = tuple(map(arguments.channel_step, _parameters(problem)))
    scalars = (*walk.scalars, steps, _epsilon(problem), formula.parameters)
    launch = Launch(
        "batchnorm.strided", (formula.name, walk.tile), _pointers(problem, arguments.memory), scalars, walk.items
    )
    work = Work(problem.nbytes, x.itemsize, walk.tile.size * (formula.operations + 4), 260 + 6 * walk.tile.size)
    return offer("strided", launch, work, device)
