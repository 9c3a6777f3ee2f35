"""Parts of a convolution that fit a GPU's workspace, and the launches that unfold and fold their windows."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor, dense_steps
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Placed, placed_operands
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._ops.conv.launches import five_axes, three_axes, view
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_MOST_PIECES = 4096
_MANY_ENTRIES = 1 << 20
"""A smaller matrix needs all its work-items to keep a GPU busy."""


class Piece(NamedTuple):
    """Some windows, and the pixels that they meet."""

    image: Placed
    response: Placed
    before: tuple[int, ...]
    """The padding between the first window and the first pixel. It may be negative."""


def piece_at(problem: Convolution, corner: tuple[int, ...], block: tuple[int, ...]) -> Piece:
    """The block has the batch and the spatial axes: of the image in the data direction, and else of the response."""
    operands = placed_operands(problem)
    image, response, padding = operands[problem.ROLES[0]], operands[problem.ROLES[2]], []
    image, response = (placed.sliced(0, corner[0], block[0]) for placed in (image, response))
    for axis, (start, count) in enumerate(zip(corner[1:], block[1:], strict=True), 2):
        stride, (before, _) = problem.stride[axis - 2], problem.padding[axis - 2]
        reach = problem.dilation[axis - 2] * (problem.filters.shape[axis] - 1)
        if problem.direction == "data":
            pixels = range(start, start + count)
            windows = _clipped(
                -((reach - start - before) // stride), (pixels[-1] + before) // stride, problem.response.shape[axis]
            )
        else:
            windows = range(start, start + count)
            pixels = _clipped(
                start * stride - before, (windows[-1] + 1) * stride - 1 - before + reach, problem.image.shape[axis]
            )
        image, response = image.sliced(axis, pixels[0], len(pixels)), response.sliced(axis, windows[0], len(windows))
        padding.append(before + pixels[0] - windows[0] * stride)
    return Piece(image, response, tuple(padding))


def _clipped(first: int, last: int, extent: int) -> range:
    """It is never empty."""
    first = min(max(first, 0), extent - 1)
    return range(first, max(min(last, extent - 1), first) + 1)


def pieces(problem: Convolution, room: int, needed: Callable[[Piece], int]) -> Iterator[Piece]:
    """The outer axes are divided first, until a piece in the middle needs no more than `room` bytes."""
    batch, _, *space = (problem.image if problem.direction == "data" else problem.response).shape
    extents, block = (batch, *space), [batch, *space]
    for axis, extent in enumerate(extents):
        while block[axis] > 1:
            middle = tuple((n - length) // 2 for n, length in zip(extents, block, strict=True))
            if (nbytes := needed(piece_at(problem, middle, tuple(block)))) <= room:
                break
            block[axis] = -(-extent // -(-extent // max(block[axis] * room // nbytes, 1)))
    starts = [range(0, n, length) for n, length in zip(extents, block, strict=True)]
    if math.prod(map(len, starts)) > _MOST_PIECES:
        raise Declined(f"its windows would fill a workspace of {room} bytes more than {_MOST_PIECES} times")
    for corner in itertools.product(*starts):
        yield piece_at(problem, corner, tuple(min(b, n - at) for b, n, at in zip(block, extents, corner, strict=True)))


def _tile(problem: Convolution, image: Tensor, matrix: Tensor, most: int) -> Tile:
    """Of images and channels."""
    lanes = 1
    if image.is_whole and image.steps[1] == 1:
        lanes = math.gcd(
            most, arguments.widest_chunk(image, [image], problem.filters.shape[1], image.steps[0], *image.steps[2:])
        )
    images = 4 if lanes > 1 else 8
    is_large = image.shape[0] >= images and matrix.size >= _MANY_ENTRIES
    return Tile((Axis(images if is_large else 1), Axis(lanes)), lanes)


def _geometry(problem: Convolution, piece: Piece) -> tuple[tuple[int, int, int], ...]:
    return three_axes(list(zip(problem.stride, piece.before, problem.dilation, strict=True)), (1, 0, 1))


def unfolding(problem: Convolution, piece: Piece, matrix: Tensor, device: Device) -> Candidate:
    image, (_, channels, *taps) = piece.image.tensor, five_axes(problem.filters.shape, 1)
    tile, windows = _tile(problem, image, matrix, 8), five_axes(piece.response.tensor.shape, 1)[2:]
    (images, lanes), batch = tile.shape, image.shape[0]
    axes, entries = tuple(map(Divisor, (*windows, problem.groups, *taps, channels // lanes))), matrix.size // batch
    scalars = (axes, five_axes(image.shape, 1), view(image), _geometry(problem, piece), entries)
    pointers = (arguments.memory(image, image), arguments.memory(matrix, matrix)._replace(rounds=False))
    items, largest = -(-batch // images) * entries // lanes, images * max(entries, abs(view(image)[0]))
    launch = Launch("unfolding.unfold", (tile,), pointers, scalars, items, largest_index=largest)
    work = Work(matrix.nbytes + image.nbytes, lanes * image.itemsize, tile.size, 140 + 10 * images)
    return offer("unfold", launch, work, device)


def folding(problem: Convolution, piece: Piece, matrix: Tensor, device: Device) -> Candidate:
    image, (_, channels, *taps) = piece.image.tensor, five_axes(problem.filters.shape, 1)
    tile, windows = _tile(problem, image, matrix, 4), five_axes(piece.response.tensor.shape, 1)[2:]
    (images, lanes), batch = tile.shape, image.shape[0]
    scalars = (
        tuple(map(Divisor, (*five_axes(image.shape, 1)[2:], problem.groups, channels // lanes))),
        windows,
        tuple(taps),
        dense_steps((1, *windows, problem.groups, *taps, channels), range(9))[:-1],
        view(image),
        _geometry(problem, piece),
        tuple(map(Divisor, three_axes(problem.stride, 1))),
        batch,
    )
    pointers = tuple(arguments.memory(tensor, tensor) for tensor in (matrix, image))
    items = -(-batch // images) * image.size // (batch * lanes)
    largest = images * max(matrix.size // batch, abs(view(image)[0]))
    launch = Launch("unfolding.fold", (tile,), pointers, scalars, items, largest_index=largest)
    work = Work(matrix.nbytes + image.nbytes, lanes * matrix.itemsize, 0, 100 + (32 + 8 * images) * math.prod(taps))
    return offer("fold", launch, work, device)
