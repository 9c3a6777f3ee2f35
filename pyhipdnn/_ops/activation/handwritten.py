"""Candidates for activations, and so for copies."""

import math

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward
from pyhipdnn.kernels.lang.launch import USUAL_BLOCK, Launch, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Tile

Pointwise = Activate | ActivateBackward
_TRANSPOSE_PATCH = 4
_NARROW_BYTES, _RUN_BYTES = 20, 24
"""Beyond these, the gaps between a wave's accesses cost more than a whole side in each tile gains."""
_CPU_LANES = 32
"""Several vectors, so that one's polynomial fills the time that another's waits for its last step."""
_ONLY_SELECT = ("identity", "relu", "absolute", "identity_backward", "relu_backward", "absolute_backward")
"""Their results need no rounding, which for bfloat16 would be half of a CPU's instructions."""


def specialised(problem: Pointwise, device: Device) -> list[Candidate]:
    if "bool" in (problem.x.dtype, problem.out.dtype):
        return []
    if arguments.share_dense_order(problem.operands, problem.out.order):
        return [dense(problem, device, tile) for tile in _tiles(problem, device)]
    is_copy = isinstance(problem, Activate) and problem.activation.name == "identity"
    return _transposes(problem, device) if is_copy else []


def _tiles(problem: Pointwise, device: Device) -> list[Tile]:
    if not device.traits.is_gpu:
        return [Tile((Axis(), Axis(_CPU_LANES)), ragged=True)]
    chunk = arguments.widest_chunk(problem.x, problem.operands)
    if chunk * problem.x.itemsize < 16:
        return [Tile((Axis(8), Axis()), ragged=True)]
    # A second row costs a long formula so many registers that it only loses.
    is_short = arguments.formula(problem.activation, problem.x).operations <= 5
    return [Tile((Axis(rows), Axis(chunk)), chunk, ragged=True) for rows in ((1, 2) if is_short else (1,))]


def dense(problem: Pointwise, device: Device, tile: Tile) -> Candidate:
    x, (rows, lanes) = problem.x, tile.shape
    formula = arguments.formula(problem.activation, x, backward=isinstance(problem, ActivateBackward))
    spread = USUAL_BLOCK if device.traits.is_gpu else 1
    items = Axis(rows, gap=spread).tiles_along(-(-x.size // lanes))
    pointers = tuple(arguments.memory(tensor, x) for tensor in problem.operands)
    if formula.name in _ONLY_SELECT and not device.traits.is_gpu and {p.dtype for p in pointers} == {"bfloat16"}:
        pointers = (*pointers[:-1], pointers[-1]._replace(rounds=False))
    launch = Launch("activation.dense", (formula.name, tile, spread), pointers, (x.size, formula.parameters), items)
    moves = len(pointers) * rows
    work = Work(problem.nbytes, lanes * x.itemsize, tile.size * (formula.operations + 2), 10 + 4 * moves)
    return offer(f"dense-{tile_name(tile)}", launch, work, device)


def general(problem: Pointwise, device: Device) -> Candidate:
    x = problem.x
    formula = arguments.formula(problem.activation, x, backward=isinstance(problem, ActivateBackward))
    walk = arguments.walk(problem.out, [arguments.offsets(t, x.rank) for t in problem.operands], device.traits)
    pointers = tuple(arguments.memory(tensor, x) for tensor in problem.operands)
    scalars = (*walk.scalars, formula.parameters)
    launch = Launch("activation.strided", (formula.name, walk.tile), pointers, scalars, walk.items)
    scattered = 1 if all(t.order == problem.out.order for t in problem.inputs if t) else 3
    moves = len(pointers) * (20 + 2 * walk.tile.size)
    work = Work(problem.nbytes * scattered, x.itemsize, walk.tile.size * formula.operations, 100 + moves)
    return offer("strided", launch, work, device)


def _transposes(problem: Pointwise, device: Device) -> list[Candidate]:
    """A copy between dense layouts that differ by exchanging the last two groups of axes, as NCHW and NHWC do."""
    x, out = problem.x, problem.out
    source, destination = ([axis for axis in tensor.order if x.shape[axis] > 1] for tensor in (x, out))
    if not (x.is_dense() and out.is_dense()) or x.dtype != out.dtype:
        return []
    start = next(i for i, (a, b) in enumerate(zip(source, destination, strict=True)) if a != b)
    middle = source.index(destination[start])
    if destination[start:] != source[middle:] + source[start:middle]:
        return []
    outer, height, width = (
        math.prod(x.shape[a] for a in part) for part in (source[:start], source[start:middle], source[middle:])
    )
    shape, is_gpu = (outer, height, width), device.traits.is_gpu
    tall, wide = (arguments.widest_chunk(x, [t], n) if is_gpu else 8 for t, n in ((out, height), (x, width)))
    patch = _TRANSPOSE_PATCH if tall * x.itemsize >= 16 else 8 * _TRANSPOSE_PATCH
    if is_gpu:  # work-items below the last row would idle
        patch = min(patch, arguments.power_of_two(height // tall))
    read, written = Tile((Axis(tall), Axis(wide)), wide, not is_gpu), Tile((Axis(wide), Axis(tall)), tall, not is_gpu)
    work = Work(
        problem.nbytes * 1.2, min(tall, wide) * x.itemsize, 2 * read.size, 60 + 4 * (tall + wide), 32 + read.size
    )
    general = offer(f"transpose-{tall}x{wide}", _transposing(x, shape, read, written, patch), work, device)
    return [general, *_of_a_narrow_side(problem, shape, device)] if is_gpu else [general]


def _of_a_narrow_side(problem: Pointwise, shape: tuple[int, int, int], device: Device) -> list[Candidate]:
    """Such as a picture's colours. A tile has all of them for a pixel or two, which in one layout is a single run."""
    x, (side, long) = problem.x, sorted(shape[1:])
    lanes = min(arguments.widest_chunk(x, problem.operands, long), 2)
    if side >= 8 or side * x.itemsize > _NARROW_BYTES or side * lanes * x.itemsize > _RUN_BYTES:
        return []
    apart, together = Tile((Axis(side), Axis(lanes)), lanes), Tile((Axis(lanes), Axis(side)), lanes, contiguous=True)
    tiles = (apart, together) if side == shape[1] else (together, apart)
    work = Work(problem.nbytes, max(lanes * x.itemsize, 4), 2 * apart.size, 30)
    return [offer(f"narrow-{side}x{lanes}", _transposing(x, shape, *tiles, 1), work, device)]


def _transposing(x: Tensor, shape: tuple[int, int, int], read: Tile, written: Tile, patch: int) -> Launch:
    bands, grid = Tile((Axis(read.shape[0] * patch), read.axes[1])).grid(shape)
    return Launch("activation.transpose", (read, written, patch), (Memory(x.dtype),) * 2, (grid,), bands * patch)
