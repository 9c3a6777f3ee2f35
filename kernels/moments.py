"""Means and variances, for every norm.

Moments are `(count, centre, sum of deviations from it, sum of their squares)`. The centre follows the mean, so the
variance never comes from a difference of large numbers. A mean is handed on as a centre and a small rest, which
together have more digits than the compute dtype.
"""

from typing import Any

from .lang.groups import group_maximum, group_number, group_sum, is_leader
from .lang.hints import Pack, Pointer, Scalars
from .lang.maths import reciprocal, rsqrt
from .lang.memory import present, read, write
from .lang.packs import Static, inlined, like, maximum, where
from .lang.shapes import filled, only
from .lang.tiles import Group, Tile
from .lines import ONE_ELEMENT, LineWalker, walker
from .partials import as_pack, entry_at, no_sum, sharing
from .sums import added


@inlined
def _moved(moments: Scalars, centre: Pack) -> tuple[Pack, Pack]:
    """The two sums, about another centre."""
    count, old, deviations, squares = moments
    shift = old - centre
    moved = deviations + count * shift
    return moved, squares + shift * (deviations + moved)


@inlined
def _statistics(moments: Scalars) -> tuple[Pack, Pack]:
    """The mean's rest, and the variance."""
    share = reciprocal(moments[0])
    rest = moments[2] * share
    return rest, maximum(moments[3] * share - rest * rest, 0.0)


def _measurer(lines: LineWalker, group: Group, is_centred: bool) -> Any:
    own, turns, read_tile, inside, counted = Static(group), lines.turns, lines.read, lines.inside, lines.count
    summed, row, is_shared = lines.summed, lines.row, group.size > 1

    @inlined
    def measure(item: int, part: Scalars, x: Pointer) -> Scalars:
        count, centre = filled(ONE_ELEMENT, x, 0.0), filled(row, x, 0.0)
        deviations, squares, (turn, stop, step) = centre, centre, turns(item, part)
        while turn < stop:
            values, mask = read_tile(x, part, turn), inside(part, turn)
            more = counted(mask, count)
            if is_centred:
                nearer = centre + (summed(values) - more * centre) * reciprocal(maximum(count + more, 1.0))
                (deviations, squares), centre = _moved((count, centre, deviations, squares), nearer), nearer
                values = where(mask, values - centre, 0.0)
                deviations = deviations + summed(values)
            count, squares = count + more, squares + summed(values * values)
            turn += step
        if is_shared:
            total = group_sum(own, item, count)
            if is_centred:
                # A product may be fused into the sum, and then its last bit differs between members. They must agree.
                common = group_maximum(own, item, group_sum(own, item, count * centre) * reciprocal(total))
                (deviations, squares), centre = _moved((count, centre, deviations, squares), common), common
                deviations = group_sum(own, item, deviations)
            count, squares = total, group_sum(own, item, squares)
        return count, centre, deviations, squares

    return measure


def of_whole_lines(lines: LineWalker, group: Group, is_centred: bool) -> Any:
    """A function that gives the centres, rests and inverse deviations of lines that have one part."""
    measure = _measurer(lines, group, is_centred)

    @inlined
    def statistics(item: int, part: Scalars, x: Pointer, eps: float) -> tuple[Pack, Pack, Pack]:
        moments = measure(item, part, x)
        rest, variance = _statistics(moments)
        return moments[1], rest, rsqrt(variance + eps)

    return statistics


def partial(shape: Tile, group: Group, goes_down: bool, is_centred: bool) -> Any:
    lines = walker(shape, group, goes_down)
    locate, put, measure = lines.locate, lines.put, _measurer(lines, group, is_centred)

    def body(item: int, x: Pointer, partials: Pointer, grid: Scalars) -> None:
        part = locate(item, grid)
        count, centre, deviations, squares = measure(item, part, x)
        put(partials, item, part, 0, 4, count)
        put(partials, item, part, 1, 4, centre)
        put(partials, item, part, 2, 4, deviations)
        put(partials, item, part, 3, 4, squares)

    return body


def combine(group: Group, is_centred: bool) -> Any:
    own, entries = Static(group), sharing(group)

    def body(
        item: int, partials: Pointer, centres: Pointer, rests: Pointer, inverses: Pointer, running_mean: Pointer,
        running_var: Pointer, layout: Scalars, strides: Scalars, count: float, eps: float, momentum: float,
    ) -> None:  # fmt: skip
        number, (first, stop, step) = group_number(own, item), entries(item, layout)
        entry, total = first, 0.0
        while entry < stop:
            at = 4 * entry_at(number, entry, layout)
            total += read(partials, at) * read(partials, at + 1)
            entry += step
        centre = group_sum(own, item, as_pack(partials, total)) / count
        entry, deviations, squares = first, no_sum(partials), no_sum(partials)
        while entry < stop:
            at = 4 * entry_at(number, entry, layout)
            moments = read(partials, at), read(partials, at + 1), read(partials, at + 2), read(partials, at + 3)
            sums = _moved(moments, only(centre)) if is_centred else (0.0, moments[3])
            deviations, squares = added(deviations, sums[0]), added(squares, sums[1])
            entry += step
        all_sums = group_sum(own, item, deviations[0]), group_sum(own, item, squares[0])
        rest, variance = _statistics((as_pack(partials, count), centre, all_sums[0], all_sums[1]))
        if is_leader(own, item):
            stored = like(centre + rest, filled(ONE_ELEMENT, partials, 0.0))
            write(centres, number * strides[0], stored)
            write(rests, number, centre - stored + rest)
            write(inverses, number * strides[1], rsqrt(variance + eps))
            if present(running_mean):
                mean, unbiased = centre + rest, variance * (count / (count - 1))
                kept, places = 1.0 - momentum, (number * strides[2], number * strides[3])
                write(running_mean, places[0], mean * momentum + kept * read(running_mean, places[0]))
                write(running_var, places[1], unbiased * momentum + kept * read(running_var, places[1]))

    return body
