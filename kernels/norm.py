"""Batch, group, instance, layer and RMS norm, and their gradients.

    h  = (x - mean) * inv_std                  y  = activation(weight * h + bias + residual)
    g  = weight * dy * activation'             dx = inv_std * (g - mean(g) - h * mean(g * h))

A group that has whole lines to itself measures them, and has them again in its registers or the cache. Otherwise each
step is a launch, and the statistics come from memory. Weights belong to a line (a channel) or to a position along it.
"""

from typing import Any

from .formulas import Parameters, formula
from .lang.groups import group_sum, members
from .lang.hints import Pack, Pointer, Scalars
from .lang.memory import present
from .lang.packs import Static, inlined, like, where
from .lang.shapes import filled
from .lang.tiles import Course
from .lines import BUNDLE, ONE, ZERO, by_line, later, walker
from .moments import of_whole_lines

# `lookups` has the `numbers` of the statistics and of the channels, and then these strides.
_CENTRES, _INVERSES, _WEIGHTS, _BIASES, _SUMS, _PRODUCTS = range(6)


def _statistics(course: Course, does_measure: bool, is_centred: bool) -> Any:
    lines, measure = walker(course), of_whole_lines(course, is_centred)
    numbers, row, put = lines.numbers, lines.row, lines.put

    @inlined
    def statistics(item: int, part: Scalars, x: Scalars, stored: Scalars, lookups: Scalars, eps: float) -> Scalars:
        """The rows for `h = (x - centre) * inverse + shift`.

        What is measured is also stored, if there is a place. The variance then takes that of the rests.
        """
        if does_measure:
            centre, rest, inverse, variance = measure(item, part, x, eps)
            if present(stored[1]):
                put(stored[1], item, part, variance)
            if present(stored[2]):
                put(stored[0], item, part, centre + rest if is_centred else centre)
                put(stored[2], item, part, inverse)
            return centre, inverse, -rest * inverse
        model, at, strides = filled(row, x[0], 0.0), numbers(part, lookups[0]), lookups[2]
        exact = by_line(stored[0], at, strides[_CENTRES], ZERO)  # a caller's mean may have more digits than x
        centre, inverse = like(exact, model), like(by_line(stored[2], at, strides[_INVERSES], ONE), model)
        return centre, inverse, like(centre - exact - by_line(stored[1], at, 1, ZERO), model) * inverse

    return statistics


@inlined
def _of_channels(weight: Pointer, bias: Pointer, at: Scalars, strides: Scalars, model: Pack) -> tuple[Pack, Pack]:
    weights, biases = by_line(weight, at, strides[_WEIGHTS], ONE), by_line(bias, at, strides[_BIASES], ZERO)
    return like(weights, model), like(biases, model)


def _weigher(course: Course) -> Any:
    by_position = walker(course).by_position

    @inlined
    def weighed(values: Pack, weight: Pointer, part: Scalars, turn: int) -> Pack:
        return values * like(by_position(weight, part, turn, 0), values) if present(weight) else values

    return weighed


def forward(course: Course, has_whole_lines: bool, is_centred: bool, weighs_positions: bool, name: str) -> Any:
    lines, apply, statistics = walker(course), formula(name), _statistics(course, has_whole_lines, is_centred)
    locate, turns, hold, reread, write = lines.locate, lines.turns, lines.hold, lines.reread, lines.write
    read, numbers, by_position, weighed = lines.read, lines.numbers, lines.by_position, _weigher(course)
    row, expect = lines.row, lines.expect

    def body(
        item: int, x: Pointer, weight: Pointer, bias: Pointer, residual: Pointer, centres: Pointer, rests: Pointer,
        inverses: Pointer, y: Pointer, grid: Scalars, lookups: Scalars, eps: float, p: Parameters,
    ) -> None:  # fmt: skip
        part = locate(item, grid)
        expect(x, item, later(part, grid))
        held = hold(x, item, part)
        if not weighs_positions:  # these loads go first, since none can pass a group's waiting
            weights, biases = _of_channels(weight, bias, numbers(part, lookups[1]), lookups[2], filled(row, x, 0.0))
        centre, gain, offset = statistics(item, part, held, (centres, rests, inverses), lookups, eps)
        if not weighs_positions:
            gain, offset = gain * weights, offset * weights + biases
        turn, stop, step = turns(item, part)
        while turn < stop:
            z = (reread(held, part, turn) - centre) * gain + offset
            if weighs_positions:
                z = weighed(z, weight, part, turn)
                z = z + like(by_position(bias, part, turn, 0), z) if present(bias) else z
            elif present(residual):
                z = z + read(residual, part, turn)
            write(y, part, turn, apply(z, p))
            turn += step

    return body


def channels_backward(course: Course, does_sum: bool, does_write: bool, name: str) -> Any:
    """The first launch leaves the partial sums of g and g * h, and the second takes their totals and writes dx.

    With whole lines one launch does both. Either may write g, which is the residual's gradient.
    The weight is left out of the partial sums, since they are also the parameters' gradients.
    """
    lines, own, statistics = walker(course), Static(course.group), _statistics(course, False, True)
    locate, turns, read, write, put = lines.locate, lines.turns, lines.read, lines.write, lines.put
    hold, reread, inside, summed, numbers = lines.hold, lines.reread, lines.inside, lines.summed, lines.numbers
    derive, is_plain, row = formula(f"{name}_backward"), name == "identity", lines.row

    @inlined
    def terms(
        dy: Scalars, x: Scalars, residual: Pointer, part: Scalars, turn: int, rows: Scalars, p: Parameters
    ) -> Any:
        """g without the weight, and h."""
        centre, inverse, shift, weights, biases = rows
        g, h = reread(dy, part, turn), (reread(x, part, turn) - centre) * inverse + shift
        if not is_plain:
            z = h * weights + biases
            g = derive(g, z + read(residual, part, turn) if present(residual) else z, p)
        return g, h

    def body(
        item: int, dy: Pointer, x: Pointer, weight: Pointer, bias: Pointer, residual: Pointer, centres: Pointer,
        rests: Pointer, inverses: Pointer, sums: Pointer, products: Pointer, dx: Pointer, dresidual: Pointer,
        grid: Scalars, lookups: Scalars, share: float, lack_weight: int, p: Parameters,
    ) -> None:  # fmt: skip
        part = locate(item, grid)
        gradients, values = hold(dy, item, part), hold(x, item, part)
        centre, inverse, shift = statistics(item, part, values, (centres, rests, inverses), lookups, 0.0)
        weights, biases = _of_channels(weight, bias, numbers(part, lookups[1]), lookups[2], centre)
        rows, total = (centre, inverse, shift, weights, biases), filled(row, x, 0.0)
        product = total
        if does_sum:
            turn, stop, step = turns(item, part)
            while turn < stop:
                g, h = terms(gradients, values, residual, part, turn, rows, p)
                if not does_write and present(dresidual):
                    write(dresidual, part, turn, g)
                mask = inside(part, turn)
                total, product = total + summed(where(mask, g, 0.0)), product + summed(where(mask, g * h, 0.0))
                turn += step
            total, product = group_sum(own, item, (total, product))
            put(sums, item, part, total)
            put(products, item, part, product)
        else:
            at = numbers(part, lookups[0])
            total = like(by_line(sums, at, lookups[2][_SUMS], ZERO), centre)
            product = like(by_line(products, at, lookups[2][_PRODUCTS], ZERO), centre)
        if does_write:
            factor = (weights if lack_weight else filled(row, x, 1.0)) * share
            (total, product), (turn, stop, step) = (total * factor, product * factor), turns(item, part)
            while turn < stop:
                g, h = terms(gradients, values, residual, part, turn, rows, p)
                # Without the totals, the statistics are constants.
                write(dx, part, turn, (g * weights - total - h * product if present(sums) else g * weights) * inverse)
                if present(dresidual):
                    write(dresidual, part, turn, g)
                turn += step

    return body


def _summer(course: Course) -> Any:
    lines, own, weighed = walker(course), Static(course.group), _weigher(course)
    turns, reread, inside, summed, row = lines.turns, lines.reread, lines.inside, lines.summed, lines.row

    @inlined
    def sums(item: int, part: Scalars, dy: Scalars, x: Scalars, weight: Pointer, statistics: Scalars) -> Any:
        """Of g and g * h, for weights that belong to positions."""
        (centre, inverse, shift), (turn, stop, step) = statistics, turns(item, part)
        total = product = filled(row, x[0], 0.0)
        while turn < stop:
            g = weighed(reread(dy, part, turn), weight, part, turn)
            h = where(inside(part, turn), (reread(x, part, turn) - centre) * inverse + shift, 0.0)
            total, product = total + summed(g), product + summed(g * h)
            turn += step
        return group_sum(own, item, (total, product))

    return sums


def positions_sums(course: Course) -> Any:
    """For lines in several parts."""
    lines, statistics, sums_of = walker(course), _statistics(course, False, True), _summer(course)
    locate, hold, put = lines.locate, lines.hold, lines.put

    def body(
        item: int, dy: Pointer, x: Pointer, weight: Pointer, centres: Pointer, rests: Pointer, inverses: Pointer,
        sums: Pointer, products: Pointer, grid: Scalars, lookups: Scalars,
    ) -> None:  # fmt: skip
        part = locate(item, grid)
        gradients, values = hold(dy, item, part), hold(x, item, part)
        known = statistics(item, part, values, (centres, rests, inverses), lookups, 0.0)
        total, product = sums_of(item, part, gradients, values, weight, known)
        put(sums, item, part, total)
        put(products, item, part, product)

    return body


def positions_backward(course: Course, has_whole_lines: bool, does_measure: bool, is_centred: bool) -> Any:
    """A group takes the same positions in several lines, and so also sums a share of the parameters' gradients.

    Those sums stay in its registers if it holds its tiles, and else in its own row of `dweights` and `dbiases`.
    """
    lines, own, is_held = walker(course), Static(course.group), course.is_held
    locate, turns, hold, reread, write = lines.locate, lines.turns, lines.hold, lines.reread, lines.write
    numbers, exist, across, tile, expect = lines.numbers, lines.exist, lines.across, lines.tile, lines.expect
    by_position, put_by_position, weighed = lines.by_position, lines.put_by_position, _weigher(course)
    statistics, sums_of = _statistics(course, does_measure, is_centred), _summer(course)

    @inlined
    def add_to(pointer: Pointer, part: Scalars, turn: int, offset: int, values: Pack, has_earlier: int) -> None:
        if present(pointer):
            total = values + like(by_position(pointer, part, turn, offset), values) if has_earlier else values
            put_by_position(pointer, part, turn, offset, total)

    def body(
        item: int, dy: Pointer, x: Pointer, weight: Pointer, centres: Pointer, rests: Pointer, inverses: Pointer,
        sums: Pointer, products: Pointer, dx: Pointer, dweights: Pointer, dbiases: Pointer, grid: Scalars,
        lookups: Scalars, eps: float, share: float, rounds: Scalars,
    ) -> None:  # fmt: skip
        (count, apart, extent), home, (member, members_stop) = rounds, locate(item, grid), members(own, item)
        own_row = home[BUNDLE] * extent
        dweight = dbias = across(filled(tile, x, 0.0))
        for number in range(count):
            part = locate(item + number * apart, grid)
            gradients, values = hold(dy, item, part), hold(x, item, part)
            if number + 1 < count:  # the sums leave registers for so few groups that none would be loading meanwhile
                following = locate(item + (number + 1) * apart, grid)
                expect(dy, item, following)
                expect(x, item, following)
            centre, inverse, shift = statistics(item, part, values, (centres, rests, inverses), lookups, eps)
            # A line beyond the array must add nothing, not even NaN.
            known = where(exist(part), centre, 0.0), where(exist(part), inverse, 0.0), where(exist(part), shift, 0.0)
            if has_whole_lines:
                total, product = sums_of(item, part, gradients, values, weight, known)
            else:
                total = like(by_line(sums, numbers(part, lookups[0]), 1, ZERO), centre)
                product = like(by_line(products, numbers(part, lookups[0]), 1, ZERO), centre)
            total, product = total * (share if is_centred else 0.0), product * share
            turn, stop, step = turns(item, part)
            while turn < stop:
                g, h = reread(gradients, part, turn), (reread(values, part, turn) - known[0]) * known[1] + known[2]
                write(dx, part, turn, (weighed(g, weight, part, turn) - total - h * product) * inverse)
                more = across(g * h), across(g)
                if is_held and turn == member:
                    dweight, dbias = dweight + more[0], dbias + more[1]
                else:
                    add_to(dweights, home, turn, own_row, more[0], number)
                    add_to(dbiases, home, turn, own_row, more[1], number)
                turn += step
        if is_held and member < members_stop:
            add_to(dweights, home, member, own_row, dweight, 0)
            add_to(dbiases, home, member, own_row, dbias, 0)

    return body
