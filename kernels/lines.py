"""The way through an array that is reduced along one axis. Norms, softmax and PReLU share it.

A *line* is what one sum runs over. It is a run of neighbouring elements, or it goes down the rows of a matrix, and each
lane of a tile then has a line of its own. A group of work-items takes one *part* of its lines, a tile in each *turn*:

    turn, stop, step = turns(item, part)
    while turn < stop:
        (work on `read(x, part, turn)`)
        turn += step

Where lines have several parts, each leaves a partial result, which a kernel of `partials.py` then combines.
"""

import functools
from typing import Any, NamedTuple

from .lang.groups import group_number, is_leader, members, shared_range
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import cycle, short, unravel
from .lang.launch import MAX_BLOCK
from .lang.memory import SCALAR, gather, load, load_flat, prefetch_on_gpu, store, store_flat
from .lang.packs import Static, inlined, integers, like, maximum, minimum, where
from .lang.reductions import lane_maximum, lane_sum, layer_maximum, layer_sum
from .lang.shapes import filled
from .lang.tiles import Axis, Course, Tile

ONE_ELEMENT, ZERO, ONE = Static(SCALAR), Static(0.0), Static(1.0)

# A part's entries: its offset in the array; where it begins and ends, counted from there; its first line; the lines
# side by side, and how many of its tile's exist; its outer index; its position along its lines; the offset of its
# partial results; and the number of its tile's lines among all such.
_START, _LOW, _HIGH, _LINE, _WIDTH, _LINES, _OUTER, _FIRST, _RESULT, BUNDLE = range(10)


@inlined
def length_of(part: Scalars) -> Any:
    return part[_HIGH] - part[_LOW]


@inlined
def later(part: Scalars, grid: Scalars) -> Scalars:
    """For `expect`: what a later group will hold. It is empty beyond the array, or if the launch has no distance."""
    _, outers, width, extent, _, _, _, ahead = grid
    start = part[_START] + ahead
    exists = (ahead != 0) & (start >= 0) & (start < outers * width * extent)
    return (start, part[_LOW], short(part[_HIGH] * exists)) + part[_LINE:]  # noqa: RUF005 (for Numba)


@inlined
def by_line(pointer: Pointer, numbers: Scalars, stride: int, absent: Any) -> Pack:
    """A row of parameters, for a walker's `numbers`."""
    return gather(ONE_ELEMENT, pointer, numbers, stride, absent)


class LineWalker(NamedTuple):
    """Functions for a kernel's body. A *row* is a pack with one value for each of the tile's lines."""

    locate: Any
    """`(item, grid)` gives the part. Beyond the last line it is empty."""
    turns: Any
    read: Any
    """`(pointer, part, turn)` gives a tile, with the fill outside the part."""
    hold: Any
    """`(pointer, item, part)` reads ahead, if the course holds its tiles."""
    expect: Any
    """`(pointer, item, part)` asks the cache for a part that will be held, if the course looks ahead."""
    reread: Any
    """Like `read`, with what `hold` gave in place of the pointer."""
    write: Any
    inside: Any
    """`(part, turn)` gives the mask of the tile's positions that lie in the part."""
    exist: Any
    """`(part)` gives the mask of the row's lines that the array has."""
    count: Any
    """`(part, turn, model)` gives how many positions are inside, in the dtype of the pack `model`."""
    summed: Any
    highest: Any
    """These two reduce a tile to a row."""
    across: Any
    """Sums a tile over its lines, which leaves one value for each position."""
    numbers: Any
    """`(part, (repeats, period))` gives `n // repeats % period` for each line `n` of the row."""
    by_position: Any
    """`(pointer, part, turn, offset)` gives the tile's values from an array with one for each position."""
    put_by_position: Any
    put: Any
    """`(pointer, item, part, row)` stores the part's result."""
    tile: Static
    row: Static


@functools.cache  # a kernel's helpers ask for the same one, which is then compiled once
def walker(course: Course) -> LineWalker:
    shape, group, goes_down, is_held, is_skewed, is_reversed, look_ahead = course
    (rows, lanes), own, fill = shape.shape, Static(group), shape.fill
    unit, lines = (1, lanes) if goes_down else (lanes, 1)
    between_rows, last_member = unit * group.size, group.size - 1
    member_bits, period_bits = last_member.bit_length(), (rows * between_rows - 1).bit_length()
    downwards, sideways = Axis(rows, gap=group.size, may_start_outside=True), Axis(lanes, may_start_outside=True)
    tile = Static(shape._replace(axes=(downwards, sideways)) if goes_down else shape)
    with_edges = Static(shape._replace(axes=(shape.axes[0], sideways), ragged=True))
    row, column = Static(shape._replace(axes=(sideways,)) if goes_down else SCALAR), Static(Tile((downwards, Axis())))
    tested = unit if shape.ragged or is_skewed else 1  # otherwise a row's lanes are all inside or all outside
    offsets = Static([[n * between_rows + lane for lane in range(tested)] for n in range(rows)])
    row_offsets = Static([[n * between_rows] for n in range(rows)])
    hints, whole_rows_end = -(-shape.size // max(look_ahead, 1)), shape.whole_rows * between_rows
    row_starts = Static(Tile((Axis(rows), Axis())))
    neighbours, lane_bits = max(look_ahead // lanes, 1), lanes.bit_length() - 1
    line_count, line_offsets = Static(lines), Static(list(range(lines if shape.ragged else 1)))

    @inlined
    def locate(item: int, grid: Scalars) -> Scalars:
        counts, outers, width, extent, length, parts, last_item, _ = grid
        # Whole blocks change places, and each keeps its own order.
        number = group_number(own, last_item - (item ^ (MAX_BLOCK - 1)) if is_reversed else item)
        outer, slower, faster = unravel(number, counts)
        if goes_down:
            line, first, bundle = faster * lanes, slower * length, outer * counts[1][0] + faster
            start, result = (outer * extent + first) * width, (outer * parts + slower) * width + line
        else:
            line, bundle = slower, outer * width + slower
            first = faster * length - (bundle * extent & (lanes - 1) if is_skewed else 0)
            start, result = bundle * extent + first, number
        low, high = max(-first, 0) if is_skewed else 0, max(min(length, extent - first), 0)
        further = min(width - line, lanes)
        if outer >= outers:
            low = high = further = 0
        return start, short(low), short(high), line, width, short(further), outer, first, result, bundle

    @inlined
    def turns(item: int, part: Scalars) -> Any:
        if is_held:
            member, stop = members(own, item)
            return member, stop, 1
        return shared_range(own, item, (((part[_HIGH] - 1) >> period_bits) + 1) << member_bits)

    @inlined
    def position(turn: int) -> int:
        return turn * unit if is_held else (turn >> member_bits << period_bits) + (turn & last_member) * unit

    @inlined
    def place(part: Scalars, turn: int, start: int) -> Scalars:
        if goes_down:
            return start + part[_LINE], ((position(turn), part[_HIGH], part[_WIDTH]), (0, part[_LINES]))
        return short(position(turn)), short(between_rows), part[_HIGH], start

    @inlined
    def inside(part: Scalars, turn: int) -> Pack:
        if is_skewed:
            low, high = part[_LOW] - position(turn), part[_HIGH] - position(turn)
            return (integers(offsets) >= low) & (integers(offsets) < high)
        return (integers(offsets) < part[_HIGH] - position(turn)) | (integers(row_offsets) < whole_rows_end)

    @inlined
    def exist(part: Scalars) -> Pack:
        return integers(line_offsets) < part[_LINES]

    @inlined
    def count(part: Scalars, turn: int, model: Pack) -> Pack:
        in_rows = minimum(maximum(part[_HIGH] - position(turn) - integers(row_offsets), 0), unit)
        return like(layer_sum(in_rows) - (0 if turn else part[_LOW]), model)

    @inlined
    def read(pointer: Pointer, part: Scalars, turn: int) -> Pack:
        if goes_down:
            return load(tile, pointer, place(part, turn, part[_START]))
        if is_skewed:
            return where(inside(part, turn), load_flat(tile, pointer, place(part, turn, part[_START])), fill)
        return load_flat(tile, pointer, place(part, turn, part[_START]))

    @inlined
    def hold(pointer: Pointer, item: int, part: Scalars) -> Any:
        if is_held:
            turn = members(own, item)[0]
            return pointer, turn, read(pointer, part, turn)
        return (pointer,)

    @inlined
    def expect(pointer: Pointer, item: int, part: Scalars) -> None:
        if look_ahead and is_held:
            member = members(own, item)[0]
            for number in range(hints):
                if goes_down:  # neighbours share the cache's lines, so each asks for another row
                    at = (number * neighbours + (part[_LINE] >> lane_bits & (neighbours - 1))) * between_rows + member
                    offset = at * part[_WIDTH] + part[_LINE]
                else:
                    at = offset = (number * (last_member + 1) + member) * look_ahead
                if at < part[_HIGH]:
                    prefetch_on_gpu(ONE_ELEMENT, pointer, (part[_START] + offset, ((0, 1),)))

    @inlined
    def reread(held: Scalars, part: Scalars, turn: int) -> Pack:
        if is_held:
            # Only a CPU's leader, which takes every member's turn, ever reads here.
            return held[2] if turn == held[1] else read(held[0], part, turn)
        if look_ahead:
            following = position(turn + last_member + 1)
            if following < part[_HIGH]:
                pitch, first = (part[_WIDTH], part[_LINE]) if goes_down else (1, 0)
                start = part[_START] + first + following * pitch
                prefetch_on_gpu(row_starts, held[0], (start, ((0, rows, between_rows * pitch), (0, 1))))
        return read(held[0], part, turn)

    @inlined
    def write(pointer: Pointer, part: Scalars, turn: int, values: Pack) -> None:
        if goes_down:
            store(tile, pointer, place(part, turn, part[_START]), values)
        elif is_skewed:
            low = part[_LOW]
            within = (short(position(turn) - low), short(between_rows), short(length_of(part)), part[_START] + low)
            store_flat(with_edges, pointer, within, values)
        else:
            store_flat(tile, pointer, place(part, turn, part[_START]), values)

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
    def across(values: Pack) -> Pack:
        if goes_down:
            return lane_sum(values)
        return values

    @inlined
    def numbers(part: Scalars, lookup: Scalars) -> Any:
        repeats, period = lookup
        _, first, phase = unravel(part[_OUTER] * part[_WIDTH] + part[_LINE], (period, repeats))
        return cycle(line_count, first, phase, repeats[0], period[0])

    @inlined
    def by_position(pointer: Pointer, part: Scalars, turn: int, offset: int) -> Pack:
        if goes_down:
            return load(column, pointer, (offset + part[_FIRST], ((position(turn), part[_HIGH], short(1)), (0, 1))))
        return load_flat(tile, pointer, place(part, turn, offset + part[_FIRST]))

    @inlined
    def put_by_position(pointer: Pointer, part: Scalars, turn: int, offset: int, values: Pack) -> None:
        if goes_down:
            store(column, pointer, (offset + part[_FIRST], ((position(turn), part[_HIGH], short(1)), (0, 1))), values)
        else:
            store_flat(tile, pointer, place(part, turn, offset + part[_FIRST]), values)

    @inlined
    def put(pointer: Pointer, item: int, part: Scalars, values: Pack) -> None:
        if is_leader(own, item):
            store(row, pointer, (part[_RESULT], ((0, part[_LINES]),)), values + filled(row, pointer, -0.0))

    return LineWalker(
        *(locate, turns, read, hold, expect, reread, write, inside, exist, count, summed, highest, across, numbers),
        *(by_position, put_by_position, put, tile, row),
    )
