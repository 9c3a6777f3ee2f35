"""Reads and writes the two rows of a walk's step, and can move 16-bit elements `in_pairs` although the width is odd.

Every other row then starts in the middle of a 32-bit word, and is called *odd*. A tile starts at an even column, and
a walk at an even row. A word at a row's end holds an element of the neighbouring row, which is masked.
"""

from typing import Any, NamedTuple

from .images import along
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.memory import arrived, fetch, store
from .lang.packs import Static, inlined, integers, where
from .lang.shapes import stacked, taken
from .lang.tiles import Axis, Tile

_ROW = Axis(may_start_outside=True)


class RowReader(NamedTuple):
    fetch: Any
    """`(pointer, place)`"""
    arrived: Any
    """`(pointer, fetched, place)`"""


@inlined
def _moved(place: Scalars, rows: int, columns: int, wider: int) -> Scalars:
    """The row so many further down, in an array that starts so many columns further right, and is so much wider."""
    offset, ((row, height, stride), (column, width)) = place
    return offset + columns, ((row + rows, height, stride), (column, short(width + wider)))


def reader(tile: Static, in_pairs: bool, lead: int) -> RowReader:
    """The tile lies `lead` rows below an even one. In pairs, it needs a halo on its left."""
    if not in_pairs:
        return RowReader(
            inlined(lambda pointer, place: fetch(tile, pointer, place)),
            inlined(lambda pointer, fetched, place: arrived(tile, pointer, fetched)),
        )
    columns, even_row, odd_row = tile.value.axes[1], lead % 2, 1 - lead % 2
    even = Static(Tile((_ROW, columns), 2))
    odd = Static(Tile((_ROW, columns._replace(before=columns.before - 1, after=columns.after + 1)), 2))
    # Only these offsets can lie in a neighbouring row. The tests of the others, as 0, always hold.
    after_end = along(1, even.value, (n if n > 0 and n % 2 else 0 for n in columns.offsets))
    before_start = along(1, even.value, (n if n == -1 else 0 for n in columns.offsets))

    @inlined
    def fetch_both(pointer: Pointer, place: Scalars) -> tuple[Pack, Pack]:
        return fetch(even, pointer, _moved(place, even_row, 0, 0)), fetch(odd, pointer, _moved(place, odd_row, -1, 1))

    @inlined
    def both_arrived(pointer: Pointer, fetched: Scalars, place: Scalars) -> Pack:
        column, width = place[1][1]
        ends, starts = integers(after_end), integers(before_start)
        of_even = where((ends == 0) | (ends < width - column), arrived(even, pointer, fetched[0]), 0.0)
        of_odd = where((starts == 0) | (starts >= -column), arrived(odd, pointer, fetched[1]), 0.0)
        return stacked(of_even, of_odd) if odd_row else stacked(of_odd, of_even)

    return RowReader(fetch_both, both_arrived)


def writer(tile: Static, in_pairs: bool) -> Any:
    """A function that stores the tile at a place. In pairs, its first row is even."""
    if not in_pairs:
        return inlined(lambda pointer, place, values: store(tile, pointer, place, values))
    columns = tile.value.shape[1]
    even, middle = Static(Tile((_ROW, Axis(columns)), 2, ragged=True)), Axis(columns - 2, may_start_outside=True)
    words, ends = Static(Tile((_ROW, middle), 2)), Static(Tile((_ROW, Axis(2, gap=columns - 1))))
    parts = (0, range(columns)), (1, range(1, columns - 1)), (1, (0, columns - 1))
    of_even, of_words, of_ends = (Static((([row], own), 0.0)) for row, own in parts)

    @inlined
    def write(pointer: Pointer, place: Scalars, values: Pack) -> None:
        store(even, pointer, place, taken(values, of_even))
        store(words, pointer, _moved(place, 1, 1, -1), taken(values, of_words))
        store(ends, pointer, _moved(place, 1, 0, 0), taken(values, of_ends))

    return write
