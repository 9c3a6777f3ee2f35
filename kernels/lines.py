"""The way through an array that is reduced along one axis. Norms, softmax and PReLU share it.

A *line* is what one sum runs over. It is a run of neighbouring elements, or it goes down the rows of a matrix, and each
lane of a tile then has a line of its own. A group of work-items takes one *part* of its lines, a tile in each *turn*:

    turn, stop, step = turns(item, part)
    while turn < stop:
        (work on `read(x, part, turn)`)
        turn += step

Where lines have several parts, each leaves a partial result, which a kernel of `partials.py` then combines.
"""

from typing import Any, NamedTuple

from .lang.groups import group_number, is_leader, members
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import cycle, unravel
from .lang.memory import SCALAR, gather, load, load_flat, store, store_flat
from .lang.packs import Static, inlined, integers, like, where
from .lang.reductions import lane_maximum, lane_sum, layer_maximum, layer_sum
from .lang.shapes import filled
from .lang.tiles import Axis, Group, Tile

ONE_ELEMENT, ZERO, ONE = Static(SCALAR), Static(0.0), Static(1.0)

# A part's entries: its offset in the array, its length, its first line, the lines side by side, its outer index, the
# position at which it begins along its lines, and the offset of its partial results.
_START, LENGTH, _LINE, _WIDTH, _OUTER, _FIRST, _RESULT = range(7)


class LineWalker(NamedTuple):
    """Functions for a kernel's body. A *row* is a pack with one value for each of the tile's lines."""

    locate: Any
    """`(item, grid)` gives the part."""
    turns: Any
    read: Any
    """`(pointer, part, turn)` gives a tile, with the fill outside the part."""
    write: Any
    inside: Any
    """`(part, turn)` gives the mask of the tile's elements that lie in the part."""
    count: Any
    """`(mask, model)` gives how many of those each line has, in the dtype of the pack `model`."""
    summed: Any
    highest: Any
    """These two reduce a tile to a row."""
    by_line: Any
    """`(pointer, part, lookup, absent)` gives a row of parameters. Line `n` has number `n // repeats % period`, and
    `lookup` is `(repeats, period, stride)`."""
    by_position: Any
    """`(pointer, part, turn, period)` gives the tile's values from an array with one for each position along a line.
    Those of each outer index start `period` further."""
    put: Any
    """`(pointer, item, part, field, fields, row)` stores one of a part's results."""
    tile: Static
    row: Static


def walker(shape: Tile, group: Group, goes_down: bool) -> LineWalker:
    (rows, lanes), own = shape.shape, Static(group)
    unit, lines = (1, lanes) if goes_down else (lanes, 1)
    between_rows, last_member = unit * group.size, group.size - 1
    member_bits, period_bits = last_member.bit_length(), (rows * between_rows - 1).bit_length()
    downwards, across = Axis(rows, gap=group.size, may_start_outside=True), Axis(lanes, may_start_outside=True)
    tile = Static(shape._replace(axes=(downwards, across)) if goes_down else shape)
    row, column, indices = (
        Static(Tile((across,)) if goes_down else SCALAR),
        Static(Tile((downwards, Axis()))),
        Static(lines),
    )
    tested = unit if shape.ragged else 1  # otherwise a row's lanes are all inside or all outside
    offsets, each = Static([[n * between_rows + lane for lane in range(tested)] for n in range(rows)]), unit // tested

    @inlined
    def locate(item: int, grid: Scalars) -> Scalars:
        counts, width, extent, length, parts = grid
        outer, slower, faster = unravel(group_number(own, item), counts)
        line, number = (faster * lanes, slower) if goes_down else (slower, faster)
        first = number * length
        start = (outer * extent + first) * width if goes_down else (outer * width + line) * extent + first
        result = (outer * parts + number) * width if goes_down else (outer * width + line) * parts + number
        return start, min(length, extent - first), line, width, outer, first, result

    @inlined
    def turns(item: int, part: Scalars) -> Scalars:
        member, stop = members(own, item)
        every = (((part[LENGTH] - 1) >> period_bits) + 1) << member_bits
        return member, every if member < stop else 0, last_member + 1 if stop - member == 1 else 1

    @inlined
    def position(turn: int) -> int:
        return (turn >> member_bits << period_bits) + (turn & last_member) * unit

    @inlined
    def read(pointer: Pointer, part: Scalars, turn: int) -> Pack:
        if goes_down:
            return load(
                tile,
                pointer,
                (part[_START], ((position(turn), part[LENGTH], part[_WIDTH]), (part[_LINE], part[_WIDTH]))),
            )
        return load_flat(tile, pointer, (part[_START] + position(turn), between_rows, part[_START] + part[LENGTH]))

    @inlined
    def write(pointer: Pointer, part: Scalars, turn: int, values: Pack) -> None:
        if goes_down:
            store(
                tile,
                pointer,
                (part[_START], ((position(turn), part[LENGTH], part[_WIDTH]), (part[_LINE], part[_WIDTH]))),
                values,
            )
        else:
            store_flat(
                tile, pointer, (part[_START] + position(turn), between_rows, part[_START] + part[LENGTH]), values
            )

    @inlined
    def inside(part: Scalars, turn: int) -> Pack:
        return integers(offsets) < part[LENGTH] - position(turn)

    @inlined
    def count(mask: Pack, model: Pack) -> Pack:
        return like(lane_sum(layer_sum(where(mask, each, 0))), model)

    @inlined
    def summed(values: Pack) -> Pack:
        if goes_down:
            return layer_sum(values)
        return lane_sum(layer_sum(values))

    @inlined
    def highest(values: Pack) -> Pack:
        if goes_down:
            return layer_maximum(values)
        return lane_maximum(layer_maximum(values))

    @inlined
    def by_line(pointer: Pointer, part: Scalars, lookup: Scalars, absent: Any) -> Pack:
        repeats, period, stride = lookup
        _, first, phase = unravel(part[_OUTER] * part[_WIDTH] + part[_LINE], (period, repeats))
        return gather(ONE_ELEMENT, pointer, cycle(indices, first, phase, repeats[0], period[0]), stride, absent)

    @inlined
    def by_position(pointer: Pointer, part: Scalars, turn: int, period: int) -> Pack:
        start = part[_OUTER] * period + part[_FIRST]
        if goes_down:
            return load(column, pointer, (start, ((position(turn), part[LENGTH], 1), (0, 1))))
        return load_flat(tile, pointer, (start + position(turn), between_rows, start + part[LENGTH]))

    @inlined
    def put(pointer: Pointer, item: int, part: Scalars, field: int, fields: int, values: Pack) -> None:
        if is_leader(own, item):
            along = (part[_LINE], part[_WIDTH], fields) if goes_down else (0, 1, fields)
            in_every_lane = values + filled(row, pointer, -0.0)
            store(row, pointer, (part[_RESULT] * fields + field, (along,)), in_every_lane)

    return LineWalker(locate, turns, read, write, inside, count, summed, highest, by_line, by_position, put, tile, row)
