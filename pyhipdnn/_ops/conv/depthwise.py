"""Candidates for depthwise convolution."""

import functools
import math

from pyhipdnn._core.activations import IDENTITY
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import Work, offer, tile_name
from pyhipdnn._ops.activation import handwritten as activation
from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn._ops.conv.problem import Conv, Convolution
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_FIRST, _LAST = (0, 1, 2, 3), (0, 2, 3, 1)
_FILTERS_LAST = (1, 2, 3, 0)
_LARGEST_FILTER, _LARGEST_STRIDE = 11, 2
_GPU_SLOTS, _DEPENDENT_SHARE = 1.7, 0.25
"""Fitted on an H200. An instruction counted here takes this many issue slots; few wait, as a tile has many sums."""


def candidates(problem: Convolution, device: Device) -> list[Candidate]:
    if not (isinstance(problem, Conv) and _is_tileable(problem)):
        return []
    images = (problem.x, problem.residual, problem.out)
    if arguments.share_dense_order(images, _FIRST):
        return [tiled(problem, device, False, tile) for tile in _tiles(problem, device, False)]
    if not arguments.share_dense_order(images, _LAST):
        return []
    tiles = _tiles(problem, device, True)
    found = [tiled(problem, device, True, tile) for tile in tiles]
    return found + [repacked(problem, device, tile) for tile in tiles if not _are_filters_last(problem)]


def _are_filters_last(problem: Conv) -> bool:
    return problem.w.is_dense(_FILTERS_LAST) and problem.w.alignment == 16


def repacked(problem: Conv, device: Device, tile: Tile) -> Candidate:
    """Copies the filters to channels-last first. Otherwise each lane's weight lies in a cache line of its own."""
    filters, chain, slots = (
        Tensor.dense(problem.w.dtype, problem.w.shape, _FILTERS_LAST),
        Chain(),
        operand_slots(problem),
    )
    temporary = chain.temporary(filters)
    chain.add(
        activation.general(Activate(x=problem.w, out=filters, activation=IDENTITY), device), slots["w"], temporary
    )
    inner = tiled(problem.replace(w=filters), device, True, tile)
    chain.add(inner, *(slots | {"w": temporary}).values())
    return chain.finish(inner.engine, f"{inner.name}-repacked")


def _is_tileable(problem: Conv) -> bool:
    x, w, bias = problem.x, problem.w, problem.bias
    return (
        x.rank == 4
        and x.size > 0
        and problem.groups == x.shape[1] == w.shape[0]
        and problem.stride[0] == problem.stride[1] <= _LARGEST_STRIDE
        and problem.dilation == (1, 1)
        and problem.padding[1][0] < w.shape[3]
        and max(w.shape[2:]) <= _LARGEST_FILTER
        and w.is_whole
        and (bias is None or bias.is_dense())
    )


def _tiles(problem: Conv, device: Device, is_last: bool) -> list[Tile]:
    x = problem.x
    if not device.traits.is_gpu:
        return [Tile((Axis(8 if is_last else 4), Axis(arguments.cpu_lanes(x, device.traits))), ragged=True)]
    if is_last:
        chunk = arguments.widest_chunk(x, (x, problem.bias, problem.residual, problem.out), x.shape[1])
        shapes = [(14, min(chunk, 2)), (7, min(chunk, 4))]
    else:
        chunk = arguments.widest_chunk(x, (problem.residual, problem.out), problem.out.shape[3])
        shapes = [(2, 8), (4, 4)] if chunk > 2 else [(1, 7 * chunk), (4, chunk)]
    return [_tile(rows, lanes, chunk) for rows, lanes in shapes]


@functools.cache
def _tile(rows: int, lanes: int, chunk: int) -> Tile:
    return Tile((Axis(rows), Axis(lanes)), math.gcd(chunk, lanes))


def tiled(problem: Conv, device: Device, is_last: bool, tile: Tile) -> Candidate:
    x, w, stride, (rows, lanes) = problem.x, problem.w, problem.stride[1], tile.shape
    (batch, channels, height, width), (out_height, out_width) = x.shape, problem.out.shape[2:]
    filter_height, taps = w.shape[2:]
    formula = arguments.formula(problem.activation, x)
    options: tuple[object, ...] = (formula.name, tile, taps, stride, problem.padding[1][0])
    if is_last:
        counts = (out_height, -(-out_width // rows), -(-channels // lanes))
        options = (*options, _are_filters_last(problem))
        loaded, run, weights = ((rows - 1) * stride + taps) * lanes, lanes, taps * lanes
        weight_moves = 3 * taps + weights if _are_filters_last(problem) else 16 * weights
    else:
        counts = (channels, -(-out_height // rows), -(-out_width // lanes))
        chunk = 1 if tile.ragged else arguments.widest_chunk(x, [x], width, lanes * stride)
        options = (*options, chunk)
        loaded, run, weights = rows * ((lanes - 1) * stride + taps), lanes if tile.ragged else chunk, taps
        weight_moves = 3 * taps
    scalars = (
        tuple(map(Divisor, counts)),
        (channels, height, width, out_height, out_width),
        (w.steps[0], *w.steps[2:]),
        (filter_height, problem.padding[0][0]),
        formula.parameters,
    )
    pointers = tuple([arguments.known_memory(tensor, x, device.traits) for tensor in problem.operands])
    largest_index = max((rows * stride + taps) * max(channels, width, out_width), w.span[1] - w.span[0])
    layout = "last" if is_last else "first"
    launch = Launch(
        f"depthwise.channels_{layout}",
        options,
        pointers,
        scalars,
        batch * math.prod(counts),
        largest_index=largest_index,
    )
    operations = filter_height * (tile.size * taps + loaded) + tile.size * (formula.operations + 2)
    moves = 80 + 4 * rows + filter_height * (4 * loaded / run + weight_moves)
    slots, registers = _GPU_SLOTS if device.traits.is_gpu else 1, 24 + tile.size + loaded + weights
    work = Work(problem.nbytes, run * x.itemsize, slots * operations, slots * moves, registers, _DEPENDENT_SHARE)
    return offer(f"depthwise-{layout}-{tile_name(tile)}", launch, work, device)
