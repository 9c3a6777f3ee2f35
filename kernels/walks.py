"""For work-items that walk down a plane, and keep the rows that their tiles share in registers.

That leaves room for few work-items, whose loads do not keep the memory busy. So they may `fetch` each step's rows
a step early, and ask the cache for rows beyond those.
"""

from typing import Any

from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.memory import prefetch_on_gpu, store
from .lang.packs import Static, inlined, integers, where
from .lang.shapes import crop, taken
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

    Neighbouring work-items share cache lines, so each asks for one element of a row. Their channels pick the column.
    """
    hinted, is_last = of_rows(rows, Tile((Axis(),) * len(tile.axes))), len(tile.axes) == 3
    lane_bits, columns = tile.shape[-1].bit_length() - 1, 1 << (tile.shape[1] - 1).bit_length()

    @inlined
    def hint(pointer: Pointer, place: Scalars) -> None:
        offset, axes = place
        if is_last:
            offset += (axes[2][0] >> lane_bits & (columns - 1)) * axes[1][2]
        if looks_ahead:
            prefetch_on_gpu(hinted, pointer, (offset, axes))

    return hint


def writer(tile: Tile, in_pairs: bool) -> Any:
    """A function that stores the tile at a place.

    On odd rows each store fills only a part of what the cache writes at once, and those parts limit the speed.
    A 16-bit tile of even height and odd width then goes `in_pairs`, with one element before or after them.
    """
    rows, columns = tile.shape[:2]
    if not in_pairs:
        whole = of_rows(rows, tile)
        return inlined(lambda pointer, place, values: store(whole, pointer, place, values))
    alike = Axis(rows // 2, gap=2, may_start_outside=True)
    pairs = Static(Tile((alike, Axis(columns - 1, may_start_outside=True)), 2, ragged=True))
    single, one = Static(Tile((alike, Axis(may_start_outside=True)))), Static([1])
    evens, odds = (Static(((range(first, rows, 2), range(columns)), 0.0)) for first in (0, 1))
    cuts = (1, 0), (0, 1), (0, columns - 1), (columns - 1, 0)
    all_but_first, all_but_last, first, last = (Static(((0, 0), cut)) for cut in cuts)

    @inlined
    def write_alike(pointer: Pointer, place: Scalars, values: Pack) -> None:
        offset, (down, (column, width)) = place
        skew = short((offset + down[0] * down[2] + column) & 1)
        is_skewed, alone = integers(one) == skew, short(column + (1 - skew) * (columns - 1))
        paired = where(is_skewed, crop(values, all_but_first), crop(values, all_but_last))
        store(pairs, pointer, (offset, (down, (short(column + skew), width))), paired)
        rest = where(is_skewed, crop(values, first), crop(values, last))
        store(single, pointer, (offset, (down, (alone, width))), rest)

    @inlined
    def write(pointer: Pointer, place: Scalars, values: Pack) -> None:
        write_alike(pointer, place, taken(values, evens))
        write_alike(pointer, in_row(place, place[1][0][0] + 1), taken(values, odds))

    return write
