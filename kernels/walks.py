"""For work-items that walk down a plane, and keep the rows that their tiles share in registers.

That leaves room for few work-items, whose loads do not keep the memory busy. So they may `fetch` each step's rows
a step early, and ask the cache for rows beyond those.
"""

from typing import Any

from .lang.hints import Pointer, Scalars
from .lang.memory import prefetch_on_gpu
from .lang.packs import Static, inlined
from .lang.tiles import Axis, Tile

AHEAD = 4
"""Rows."""


def of_rows(count: int, tile: Tile) -> Static:
    return Static(tile._replace(axes=(Axis(count, may_start_outside=True), *tile.axes[1:])))


@inlined
def in_row(place: Scalars, row: int) -> Scalars:
    offset, axes = place
    _, height, stride = axes[0]
    return offset, ((row, height, stride),) + axes[1:]  # noqa: RUF005 (Numba cannot unpack into a tuple)


def hinter(rows: int, tile: Tile, looks_ahead: bool) -> Any:
    """A function that asks the cache for the rows from a place on.

    Neighbouring work-items share cache lines, so each asks for one element of a row. Their channels spread
    those evenly over the tile's columns.
    """
    hinted, is_last = of_rows(rows, Tile((Axis(),) * len(tile.axes))), len(tile.axes) == 3
    other_columns = tile.shape[1] - 1

    @inlined
    def hint(pointer: Pointer, place: Scalars) -> None:
        offset, axes = place
        if is_last:
            offset += axes[2][0] * other_columns
        if looks_ahead:
            prefetch_on_gpu(hinted, pointer, (offset, axes))

    return hint
