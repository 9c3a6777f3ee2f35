"""Softmax and its logarithm, with their gradients.

Each first measures a line and then writes it. The stage "whole" does both, for a group that has whole lines to itself.
Otherwise "sums" leaves partial results, and "write" takes the combined ones.
"""

import math
from typing import Any

from .lang.groups import group_maximum, group_sum
from .lang.hints import Pack, Pointer, Scalars
from .lang.maths import exp, log, reciprocal
from .lang.memory import read, write
from .lang.packs import Static, inlined, like, maximum, where
from .lang.shapes import filled
from .lang.tiles import Course, Group
from .lines import ZERO, by_line, later, walker
from .partials import as_pack, entry_at, no_sum, share_of
from .sums import added


@inlined
def _base(highest: Pack) -> Pack:
    """What to subtract. A line may start with nothing but -Inf, and that must not become NaN."""
    return where(highest == -math.inf, 0.0, highest)


def forward(course: Course, stage: str, is_log: bool) -> Any:
    lines, own = walker(course._replace(tile=course.tile._replace(fill=-math.inf))), Static(course.group)
    locate, turns, hold, reread, write_tile = lines.locate, lines.turns, lines.hold, lines.reread, lines.write
    summed, highest_of, numbers, put, row = lines.summed, lines.highest, lines.numbers, lines.put, lines.row
    does_sum, does_write, is_held, expect = stage != "write", stage != "sums", course.is_held, lines.expect

    def body(item: int, x: Pointer, maxima: Pointer, sums: Pointer, y: Pointer, grid: Scalars, lookup: Scalars) -> None:
        part, highest, total = locate(item, grid), filled(row, x, -math.inf), filled(row, x, 0.0)
        expect(x, item, later(part, grid))
        held = hold(x, item, part)
        if does_sum and is_held:  # with the maximum known first, the exponentials serve the writing too
            turn, stop, step = turns(item, part)
            while turn < stop:
                highest, turn = maximum(highest, highest_of(reread(held, part, turn))), turn + step
            highest, (turn, stop, step) = group_maximum(own, item, highest), turns(item, part)
            while turn < stop:
                total, turn = total + summed(exp(reread(held, part, turn) - highest)), turn + step
            total = group_sum(own, item, total)
        elif does_sum:
            turn, stop, step = turns(item, part)
            while turn < stop:
                values = reread(held, part, turn)
                higher = maximum(highest, highest_of(values))
                total = total * exp(highest - _base(higher)) + summed(exp(values - _base(higher)))
                highest, turn = higher, turn + step
            higher = group_maximum(own, item, highest)
            highest, total = higher, group_sum(own, item, total * exp(highest - _base(higher)))
        else:
            highest = like(by_line(maxima, numbers(part, lookup), 1, ZERO), highest)
            total = like(by_line(sums, numbers(part, lookup), 1, ZERO), total)
        if does_write:
            scale, (turn, stop, step) = log(total) if is_log else reciprocal(total), turns(item, part)
            while turn < stop:
                values = reread(held, part, turn) - highest
                write_tile(y, part, turn, values - scale if is_log else exp(values) * scale)
                turn += step
        else:
            put(maxima, item, part, highest)
            put(sums, item, part, total)

    return body


def combine(group: Group) -> Any:
    own = Static(group)

    def body(item: int, highs: Pointer, totals: Pointer, maxima: Pointer, sums: Pointer, layout: Scalars) -> None:
        number, writes, (first, stop, step) = share_of(own, item, layout)
        entry, highest, total = first, as_pack(highs, -math.inf), no_sum(highs)
        while entry < stop:
            highest = maximum(highest, read(highs, entry_at(number, entry, layout)))
            entry += step
        entry, highest = first, group_maximum(own, item, highest)
        while entry < stop:
            at = entry_at(number, entry, layout)
            total = added(total, exp(read(highs, at) - _base(highest)) * read(totals, at))
            entry += step
        overall = group_sum(own, item, total[0])
        if writes:
            write(maxima, number, highest)
            write(sums, number, overall)

    return body


def backward(course: Course, stage: str, is_log: bool) -> Any:
    """`y * (dy - sum(dy * y))`, or for the logarithm `dy - exp(y) * sum(dy)`."""
    lines, own = walker(course), Static(course.group)
    locate, turns, hold, reread, write_tile = lines.locate, lines.turns, lines.hold, lines.reread, lines.write
    summed, numbers, put, row = lines.summed, lines.numbers, lines.put, lines.row
    does_sum, does_write = stage != "write", stage != "sums"

    def body(item: int, dy: Pointer, y: Pointer, sums: Pointer, dx: Pointer, grid: Scalars, lookup: Scalars) -> None:
        part, total = locate(item, grid), filled(row, dy, 0.0)
        held = hold(dy, item, part), hold(y, item, part)
        if does_sum:
            turn, stop, step = turns(item, part)
            while turn < stop:
                gradients = reread(held[0], part, turn)
                total = total + summed(gradients if is_log else gradients * reread(held[1], part, turn))
                turn += step
            total = group_sum(own, item, total)
        else:
            total = like(by_line(sums, numbers(part, lookup), 1, ZERO), total)
        if does_write:
            turn, stop, step = turns(item, part)
            while turn < stop:
                gradients, values = reread(held[0], part, turn), reread(held[1], part, turn)
                write_tile(dx, part, turn, gradients - exp(values) * total if is_log else values * (gradients - total))
                turn += step
        else:
            put(sums, item, part, total)

    return body
