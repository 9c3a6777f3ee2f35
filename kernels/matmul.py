"""The product of two stacks of matrices, for any views."""

from typing import Any

from .lang.hints import Pointer, Scalars
from .lang.indexing import unravel
from .lang.memory import load, store
from .lang.packs import Static
from .lang.shapes import filled
from .lang.tiles import Axis, Tile
from .sums import added

_TERMS_AT_ONCE = 32


def direct(side: int) -> Any:
    """A work-item has a square of the result, and adds to it the product of a column of a and a row of b."""
    tile, column, row = (Static(Tile((Axis(h), Axis(w)))) for h, w in ((side, side), (side, 1), (1, side)))

    def body(item: int, a: Pointer, b: Pointer, c: Pointer, counts: Scalars, sizes: Scalars, views: Scalars) -> None:
        (matrix, band, strip), (rows, columns, terms), (of_a, of_b, of_c) = unravel(item, counts), sizes, views
        top, left, zeros = band * side, strip * side, filled(tile, a, 0.0)
        running = zeros, zeros
        for first in range(0, terms, _TERMS_AT_ONCE):
            total = zeros
            for term in range(first, min(first + _TERMS_AT_ONCE, terms)):
                downwards = load(column, a, (matrix * of_a[0] + term * of_a[2], ((top, rows, of_a[1]), (0, 1))))
                sideways = load(row, b, (matrix * of_b[0] + term * of_b[1], ((0, 1, 0), (left, columns, of_b[2]))))
                total = total + downwards * sideways
            running = added(running, total)
        store(tile, c, (matrix * of_c[0], ((top, rows, of_c[1]), (left, columns, of_c[2]))), running[0])

    return body
