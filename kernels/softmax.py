"""Softmax and its logarithm, with their gradients.

Each first measures a line and then writes it. The stage "whole" does both, for a group that has whole lines to itself.
Otherwise "sums" leaves partial results, and "write" takes the combined ones.
"""

import math
from typing import Any

from .lang.groups import group_maximum, group_number, group_sum, is_leader
from .lang.hints import Pack, Pointer, Scalars
from .lang.maths import exp, log, reciprocal
from .lang.memory import read, write
from .lang.packs import Static, inlined, like, maximum, where
from .lang.shapes import filled
from .lang.tiles import Group, Tile
from .lines import ZERO, walker
from .partials import as_pack, entry_at, no_sum, sharing
from .sums import added


@inlined
def _base(highest: Pack) -> Pack:
    """What to subtract. A line may start with nothing but -Inf, and that must not become NaN."""
    return where(highest == -math.inf, 0.0, highest)


def forward(shape: Tile, group: Group, goes_down: bool, stage: str, is_log: bool) -> Any:
    lines, own = walker(shape._replace(fill=-math.inf), group, goes_down), Static(group)
    locate, turns, read_tile, write_tile, put = lines.locate, lines.turns, lines.read, lines.write, lines.put
    summed, highest_of, by_line, row = lines.summed, lines.highest, lines.by_line, lines.row
    does_sum, does_write = stage != "write", stage != "sums"

    def body(item: int, x: Pointer, maxima: Pointer, sums: Pointer, y: Pointer, grid: Scalars, lookup: Scalars) -> None:
        part, highest, total = locate(item, grid), filled(row, x, -math.inf), filled(row, x, 0.0)
        if does_sum:
            turn, stop, step = turns(item, part)
            while turn < stop:
                values = read_tile(x, part, turn)
                higher = maximum(highest, highest_of(values))
                total = total * exp(highest - _base(higher)) + summed(exp(values - _base(higher)))
                highest, turn = higher, turn + step
            higher = group_maximum(own, item, highest)
            highest, total = higher, group_sum(own, item, total * exp(highest - _base(higher)))
        else:
            highest = like(by_line(maxima, part, lookup, ZERO), highest)
            total = like(by_line(sums, part, lookup, ZERO), total)
        if does_write:
            scale, (turn, stop, step) = log(total) if is_log else reciprocal(total), turns(item, part)
            while turn < stop:
                values = read_tile(x, part, turn) - highest
                if is_log:
                    write_tile(y, part, turn, values - scale)
                else:
                    write_tile(y, part, turn, exp(values) * scale)
                turn += step
        else:
            put(sums, item, part, 0, 2, highest)
            put(sums, item, part, 1, 2, total)

    return body


def combine(group: Group) -> Any:
    own, entries = Static(group), sharing(group)

    def body(item: int, partials: Pointer, maxima: Pointer, sums: Pointer, layout: Scalars) -> None:
        number, (first, stop, step) = group_number(own, item), entries(item, layout)
        entry, highest, total = first, as_pack(partials, -math.inf), no_sum(partials)
        while entry < stop:
            highest = maximum(highest, read(partials, 2 * entry_at(number, entry, layout)))
            entry += step
        entry, highest = first, group_maximum(own, item, highest)
        while entry < stop:
            at = 2 * entry_at(number, entry, layout)
            total = added(total, exp(read(partials, at) - _base(highest)) * read(partials, at + 1))
            entry += step
        overall = group_sum(own, item, total[0])
        if is_leader(own, item):
            write(maxima, number, highest)
            write(sums, number, overall)

    return body


def backward(shape: Tile, group: Group, goes_down: bool, stage: str, is_log: bool) -> Any:
    """`y * (dy - sum(dy * y))`, or for the logarithm `dy - exp(y) * sum(dy)`."""
    lines, own = walker(shape, group, goes_down), Static(group)
    locate, turns, read_tile, write_tile, put = lines.locate, lines.turns, lines.read, lines.write, lines.put
    summed, by_line, row, does_sum, does_write = (
        lines.summed,
        lines.by_line,
        lines.row,
        stage != "write",
        stage != "sums",
    )

    def body(item: int, dy: Pointer, y: Pointer, sums: Pointer, dx: Pointer, grid: Scalars, lookup: Scalars) -> None:
        part, total = locate(item, grid), filled(row, dy, 0.0)
        if does_sum:
            turn, stop, step = turns(item, part)
            while turn < stop:
                if is_log:
                    total = total + summed(read_tile(dy, part, turn))
                else:
                    total = total + summed(read_tile(dy, part, turn) * read_tile(y, part, turn))
                turn += step
            total = group_sum(own, item, total)
        else:
            total = like(by_line(sums, part, lookup, ZERO), total)
        if does_write:
            turn, stop, step = turns(item, part)
            while turn < stop:
                gradients, values = read_tile(dy, part, turn), read_tile(y, part, turn)
                if is_log:
                    write_tile(dx, part, turn, gradients - exp(values) * total)
                else:
                    write_tile(dx, part, turn, values * (gradients - total))
                turn += step
        else:
            put(sums, item, part, 0, 2, total)
            put(sums, item, part, 1, 2, total)  # `totals` adds two fields

    return body
