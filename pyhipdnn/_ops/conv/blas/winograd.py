"""A weight gradient through Winograd's transform, which leaves a sixth of the products of a 5x5 filter.

A tile of dy and the part of x that it meets are transformed into as many *points*. Each point has a matrix product of
its own, which sums over the tiles, and a last transform turns the points into the filter's taps.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.blas.products import ENGINE, product
from pyhipdnn._engines.chain import Chain, placed_operands
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn.kernels.lang.launch import Divisor, Launch, Memory

_TILE = 4
"""The side of a tile of dy. A larger one would lose more digits."""
_POINTS = ((1, 0), (0, 1), (1, 1), (-1, 1), (2, 1), (-2, 1), (1, 2), (-1, 2))
"""As fractions, of which the first is infinity."""
_TAPS = range(3, len(_POINTS) - _TILE + 2)

Matrices = tuple[tuple[tuple[float, ...], ...], ...]
"""One for the rows, and one for the columns."""


class _Side(NamedTuple):
    """The rows or the columns of an array that is read or written in tiles."""

    extent: int
    stride: int
    step: int = 0
    """The distance between tiles."""
    before: int = 0


class _TiledArray(NamedTuple):
    strides: tuple[int, ...]
    """Of a work-item's coordinates: the image, the channel, and the tile's row and column."""
    rows: _Side
    columns: _Side


def candidates(problem: Convolution, room: int, device: Device) -> list[Candidate]:
    """Only float32: 16-bit products are too cheap to gain by it."""
    x, dy, (filters, channels, *taps) = problem.image, problem.response, problem.filters.shape
    is_plain = problem.groups == max(*problem.stride, *problem.dilation) == 1 and all(n in _TAPS for n in taps)
    if not (problem.direction == "weight" and x.dtype == "float32" and x.rank == 4 and is_plain):
        return []
    points, tiles = [n + _TILE - 1 for n in taps], [-(-n // _TILE) for n in dy.shape[2:]]
    of_x, of_dy = (_stack(images, math.prod(points), math.prod(tiles)) for images in (x, dy))
    sums = Tensor.dense(x.dtype, (math.prod(points), filters, channels))
    if of_x.nbytes + of_dy.nbytes + sums.nbytes > room or not all(t.is_whole for t in (x, dy, problem.filters)):
        return []
    for_x, for_dy, for_sums = zip(*map(_matrices, taps), strict=True)
    chain, operands, befores = Chain(), placed_operands(problem), [before for before, _ in problem.padding]
    x_slot, dy_slot, sums_slot = map(chain.temporary, (of_x, of_dy, sums))
    chain.add(_into_points(x, befores, tiles, of_x, for_x, device), operands["x"].slot, x_slot)
    chain.add(_into_points(dy, (0, 0), tiles, of_dy, for_dy, device), operands["dy"].slot, dy_slot)
    chain.add(product(of_dy.arranged((0, 2, 1)), of_x, sums, device, allow_tf32=False), dy_slot, x_slot, sums_slot)
    chain.add(_into_taps(sums, problem.filters, for_sums, device), sums_slot, operands["out"].slot)
    return [chain.finish(ENGINE, "winograd", transforms=True)]


def _stack(images: Tensor, points: int, tiles: int) -> Tensor:
    """A matrix of tiles and channels for each point. It follows the images' layout, so that accesses coalesce."""
    order = (0, 1, 2) if images.order[-1] == 1 else (0, 2, 1)
    return Tensor.dense(images.dtype, (points, images.shape[0] * tiles, images.shape[1]), order)


@functools.cache
def _matrices(taps: int) -> Matrices:
    """Along one axis: for x, for dy and for the sums. They come from multiplying polynomials by their values."""
    points = _POINTS[: taps + _TILE - 1]

    def values(terms: int) -> np.ndarray:
        return np.array([[a**n * b ** (terms - 1 - n) for n in range(terms)] for a, b in points], float)

    from_values = np.linalg.inv(values(len(points))).round(12) + 0.0  # so that its zeros are exact
    return tuple(tuple(map(tuple, matrix.tolist())) for matrix in (from_values.T, values(_TILE), values(taps).T))


def _into_points(
    images: Tensor, befores: Sequence[int], tiles: list[int], stack: Tensor, matrices: Matrices, device: Device
) -> Candidate:
    _, tile, channel = stack.steps
    sides = (_Side(images.shape[2 + axis], images.steps[2 + axis], _TILE, befores[axis]) for axis in (0, 1))
    source = _TiledArray((*images.steps[:2], 0, 0), *sides)
    target = _of_points((math.prod(tiles) * tile, channel, tiles[1] * tile, tile), stack, len(matrices[1]))
    counts, is_last = (*images.shape[:2], *tiles), images.order[-1] == 1
    return _transform(matrices, counts, is_last, (source, target), images.nbytes + stack.nbytes, device)


def _into_taps(sums: Tensor, filters: Tensor, matrices: Matrices, device: Device) -> Candidate:
    source = _of_points((*sums.steps[1:], 0, 0), sums, len(matrices[1][0]))
    target = _TiledArray((*filters.steps[:2], 0, 0), *map(_Side, filters.shape[2:], filters.steps[2:]))
    return _transform(matrices, (*filters.shape[:2], 1, 1), True, (source, target), 2 * sums.nbytes, device)


def _of_points(strides: tuple[int, ...], stack: Tensor, columns: int) -> _TiledArray:
    return _TiledArray(
        strides, _Side(stack.shape[0] // columns, columns * stack.steps[0]), _Side(columns, stack.steps[0])
    )


def _transform(
    matrices: Matrices,
    counts: tuple[int, ...],
    is_last: bool,
    views: tuple[_TiledArray, _TiledArray],
    nbytes: int,
    device: Device,
) -> Candidate:
    later = (*counts[2:], counts[1]) if is_last else (counts[0], *counts[2:])
    scalars, elements = (tuple(map(Divisor, later)), views), len(_POINTS) ** 2
    largest = len(_POINTS) * max(abs(side.stride) for view in views for side in view[1:])
    pointers = (Memory("float32"),) * 2
    launch = Launch("winograd.transform", (matrices, is_last), pointers, scalars, math.prod(counts), 64, largest)
    return offer("transform", launch, Work(nbytes, 4, 10 * elements, 6 * elements, 24 + elements, 0.25), device)
