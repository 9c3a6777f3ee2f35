"""Winograd's transforms: a small matrix applied to the rows of each tile, and another to its columns."""

import functools
import operator
from typing import Any

import numpy as np
from numba.extending import intrinsic

from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import load, store
from .lang.packs import Static, Typed, Vectors, inlined, static
from .lang.tiles import Axis, Tile

Matrix = tuple[tuple[float, ...], ...]


def _times(terms: Vectors, matrix: Matrix) -> Vectors:
    products = ([term * factor for term, factor in zip(terms, row, strict=True) if factor] for row in matrix)
    return [functools.reduce(operator.add, row) for row in products]


@intrinsic
def _transformed(typing_context: Any, pack: Any, matrices: Any) -> Typed:
    result = pack.reshaped((*map(len, static(matrices)), 1))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        elements = pack.unpack(builder, arguments[0])
        for axis, matrix in enumerate(static(matrices)):
            elements = np.apply_along_axis(_times, axis, elements, matrix)
        return result.assemble(builder, elements)

    return result(pack, matrices), codegen


@inlined
def _along(tile: int, side: Scalars) -> Scalars:
    extent, stride, step, before = side
    return tile * step - before, extent, stride


@inlined
def _place(at: Scalars, view: Scalars) -> Scalars:
    strides, rows, columns = view
    return dot(at, strides), (_along(at[2], rows), _along(at[3], columns), (0, 1))


def transform(matrices: tuple[Matrix, Matrix], is_last: bool) -> Any:
    """A work-item takes one tile of one channel. Its neighbours take the next channels, or else the next tiles."""
    read = Static(Tile((*(Axis(len(matrix[0]), may_start_outside=True) for matrix in matrices), Axis())))
    written, both = Static(Tile((*(Axis(len(matrix), is_whole=True) for matrix in matrices), Axis()))), Static(matrices)

    def body(item: int, source: Pointer, target: Pointer, counts: Scalars, views: Scalars) -> None:
        a, b, c, d = unravel(item, counts)
        at = (a, d, b, c) if is_last else (b, a, c, d)
        store(written, target, _place(at, views[1]), _transformed(load(read, source, _place(at, views[0])), both))

    return body
