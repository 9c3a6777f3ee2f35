"""Means and variances, for every norm.

Moments are `(count, centre, sum of deviations from it, sum of their squares)`. The centre follows the mean, so the
variance never comes from a difference of large numbers. A mean is handed on as a centre and a small rest, which
together have more digits than the compute dtype.
"""

from typing import Any

from .lang.groups import group_sum
from .lang.hints import Pack, Pointer, Scalars
from .lang.maths import fma, reciprocal, rsqrt
from .lang.memory import present, read, write
from .lang.packs import Static, inlined, like, maximum, where
from .lang.shapes import filled, only
from .lang.tiles import Course, Group
from .lines import ONE_ELEMENT, length_of, walker
from .partials import as_pack, entry_at, no_sum, share_of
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


def _measurer(course: Course, is_centred: bool) -> Any:
    lines, own = walker(course), Static(course.group)
    turns, reread, inside, counted = lines.turns, lines.reread, lines.inside, lines.count
    summed, row = lines.summed, lines.row
    # A group that holds its tiles can find their mean first.
    knows_mean, follows_mean = is_centred and course.is_held, is_centred and not course.is_held
    must_agree = follows_mean and course.group.size > 1

    @inlined
    def mean_of(item: int, sums: Pack, count: Pack) -> Pack:
        # A plain product could be fused into later sums, which would then each see another centre.
        return fma(group_sum(own, item, sums), reciprocal(maximum(count, 1.0)), 0.0)

    @inlined
    def measure(item: int, part: Scalars, x: Scalars) -> Scalars:
        """`x` comes from `hold`."""
        count, total = filled(ONE_ELEMENT, x[0], 0.0), filled(ONE_ELEMENT, x[0], length_of(part))
        centre = deviations = squares = filled(row, x[0], 0.0)
        if knows_mean:
            turn, stop, step = turns(item, part)
            while turn < stop:
                centre, turn = centre + summed(reread(x, part, turn)), turn + step
            centre = mean_of(item, centre, total)
        turn, stop, step = turns(item, part)
        while turn < stop:
            values = reread(x, part, turn)
            if follows_mean:
                more = counted(part, turn, count)
                nearer = centre + (summed(values) - more * centre) * reciprocal(maximum(count + more, 1.0))
                deviations, squares = _moved((count, centre, deviations, squares), nearer)
                count, centre = count + more, nearer
            if is_centred:
                values = where(inside(part, turn), values - centre, 0.0)
                deviations = deviations + summed(values)
            squares, turn = squares + summed(values * values), turn + step
        if must_agree:
            common = mean_of(item, fma(count, centre, deviations), total)
            (deviations, squares), centre = _moved((count, centre, deviations, squares), common), common
        if is_centred:
            deviations, squares = group_sum(own, item, (deviations, squares))
            return total, centre, deviations, squares
        return total, centre, deviations, group_sum(own, item, squares)

    return measure


def of_whole_lines(course: Course, is_centred: bool) -> Any:
    """A function that gives the centres, rests, inverse deviations and variances of lines that have one part."""
    measure = _measurer(course, is_centred)

    @inlined
    def statistics(item: int, part: Scalars, x: Scalars, eps: float) -> tuple[Pack, Pack, Pack, Pack]:
        moments = measure(item, part, x)
        rest, variance = _statistics(moments)
        return moments[1], rest, rsqrt(variance + eps), variance

    return statistics


def partial(course: Course, is_centred: bool) -> Any:
    lines, measure = walker(course), _measurer(course, is_centred)
    locate, hold, put = lines.locate, lines.hold, lines.put

    def body(
        item: int, x: Pointer, counts: Pointer, centres: Pointer, deviations: Pointer, squares: Pointer, grid: Scalars
    ) -> None:
        part = locate(item, grid)
        moments = measure(item, part, hold(x, item, part))
        put(counts, item, part, moments[0])
        put(centres, item, part, moments[1])
        put(deviations, item, part, moments[2])
        put(squares, item, part, moments[3])

    return body


def combine(group: Group, is_centred: bool, has_spare_digits: bool) -> Any:
    """It works in float64, and so `has_spare_digits` if the parts are float32."""
    own = Static(group)

    def body(
        item: int, counts: Pointer, means: Pointer, all_deviations: Pointer, all_squares: Pointer, centres: Pointer,
        rests: Pointer, inverses: Pointer, running_mean: Pointer, running_var: Pointer, layout: Scalars,
        strides: Scalars, count: float, eps: float, momentum: float,
    ) -> None:  # fmt: skip
        number, writes, (first, stop, step) = share_of(own, item, layout)
        if has_spare_digits:  # then any part's centre is near enough, which spares a pass
            centre = as_pack(
                counts, read(means, entry_at(number, 0, layout)) if number < layout[3] and layout[2] else 0.0
            )
        else:
            entry, total = first, 0.0
            while entry < stop:
                at = entry_at(number, entry, layout)
                total += read(counts, at) * read(means, at)
                entry += step
            centre = group_sum(own, item, as_pack(counts, total)) / count
        entry, deviations, squares = first, no_sum(counts), no_sum(counts)
        while entry < stop:
            at = entry_at(number, entry, layout)
            moments = read(counts, at), read(means, at), read(all_deviations, at), read(all_squares, at)
            sums = _moved(moments, only(centre)) if is_centred else (0.0, moments[3])
            deviations, squares = added(deviations, sums[0]), added(squares, sums[1])
            entry += step
        all_sums = group_sum(own, item, (deviations[0], squares[0]))
        rest, variance = _statistics((as_pack(counts, count), centre, all_sums[0], all_sums[1]))
        if writes:
            stored = like(centre + rest, filled(ONE_ELEMENT, counts, 0.0))
            write(centres, number * strides[0], stored)
            write(rests, number, centre - stored + rest)
            write(inverses, number * strides[1], rsqrt(variance + eps))
            if present(running_mean):
                mean, unbiased = centre + rest, variance * (count / (count - 1))
                kept, places = 1.0 - momentum, (number * strides[2], number * strides[3])
                write(running_mean, places[0], mean * momentum + kept * read(running_mean, places[0]))
                write(running_var, places[1], unbiased * momentum + kept * read(running_var, places[1]))

    return body
