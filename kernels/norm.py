"""Batch, group, instance, layer and RMS norm, and their gradients.

    h  = (x - mean) * inv_std                  y  = activation(weight * h + bias + residual)
    g  = weight * dy * activation'             dx = inv_std * (g - mean(g) - h * mean(g * h))

A group that has whole lines to itself measures them and reads them again from the cache. Otherwise each step is a
launch, and the statistics come from memory. Weights belong to a line (a channel) or to a position along it.
"""

from typing import Any, NamedTuple

from .formulas import Parameters, formula
from .lang.groups import group_sum
from .lang.hints import Pack, Pointer, Scalars
from .lang.memory import present
from .lang.packs import Static, inlined, like, where
from .lang.shapes import filled
from .lang.tiles import Group, Tile
from .lines import LENGTH, ONE, ZERO, LineWalker, walker
from .moments import of_whole_lines

# The lookups of `by_line`. Our own temporaries, with one value for each statistic, share one.
_OF_CENTRES, _OF_TEMPORARIES, _OF_INVERSES, _OF_WEIGHTS, _OF_BIASES = range(5)


class _Operands(NamedTuple):
    statistics: Any
    """`(item, part, x, stored, lookups, eps)` gives the rows of centres, rests and inverse deviations."""
    parameters: Any
    """`(weight, bias, part, lookups, x)` gives their rows, for `affine`."""
    affine: Any
    """`(rows, (weight, bias, residual), part, turn, h)` gives a tile's weights, and its activation's argument."""


def _operands(
    lines: LineWalker, group: Group, has_whole_lines: bool, is_centred: bool, weighs_positions: bool
) -> _Operands:
    measure, by_line, by_position = of_whole_lines(lines, group, is_centred), lines.by_line, lines.by_position
    read, tile, row = lines.read, lines.tile, lines.row

    @inlined
    def statistics(item: int, part: Scalars, x: Pointer, stored: Scalars, lookups: Scalars, eps: float) -> Any:
        if has_whole_lines:
            return measure(item, part, x, eps)
        model = filled(row, x, 0.0)
        centre, rest = (
            by_line(stored[0], part, lookups[_OF_CENTRES], ZERO),
            by_line(stored[1], part, lookups[_OF_TEMPORARIES], ZERO),
        )
        rounded = like(centre, model)  # a caller's mean may have more digits than x
        return (
            rounded,
            like(centre - rounded + rest, model),
            like(by_line(stored[2], part, lookups[_OF_INVERSES], ONE), model),
        )

    @inlined
    def parameters(weight: Pointer, bias: Pointer, part: Scalars, lookups: Scalars, x: Pointer) -> Scalars:
        model = filled(row, x, 0.0)
        return like(by_line(weight, part, lookups[_OF_WEIGHTS], ONE), model), like(
            by_line(bias, part, lookups[_OF_BIASES], ZERO), model
        )

    @inlined
    def affine(rows: Scalars, pointers: Scalars, part: Scalars, turn: int, h: Pack) -> tuple[Pack, Pack]:
        weight, bias, residual = pointers
        if weighs_positions:
            weights = like(filled(tile, weight, 1.0), h)
            if present(weight):
                weights = weights * like(by_position(weight, part, turn, 0), h)
            return weights, h * weights + like(by_position(bias, part, turn, 0), h) if present(bias) else h * weights
        z = h * rows[0] + rows[1]
        return rows[0], z + read(residual, part, turn) if present(residual) else z

    return _Operands(statistics, parameters, affine)


def forward(
    shape: Tile,
    group: Group,
    goes_down: bool,
    has_whole_lines: bool,
    is_centred: bool,
    weighs_positions: bool,
    name: str,
) -> Any:
    lines, apply = walker(shape, group, goes_down), formula(name)
    locate, turns, read, write = lines.locate, lines.turns, lines.read, lines.write
    statistics, parameters, affine = _operands(lines, group, has_whole_lines, is_centred, weighs_positions)

    def body(
        item: int, x: Pointer, weight: Pointer, bias: Pointer, residual: Pointer, centres: Pointer, rests: Pointer,
        inverses: Pointer, y: Pointer, grid: Scalars, lookups: Scalars, eps: float, p: Parameters,
    ) -> None:  # fmt: skip
        part = locate(item, grid)
        centre, rest, inverse = statistics(item, part, x, (centres, rests, inverses), lookups, eps)
        rows, (turn, stop, step) = parameters(weight, bias, part, lookups, x), turns(item, part)
        while turn < stop:
            h = (read(x, part, turn) - centre - rest) * inverse
            write(y, part, turn, apply(affine(rows, (weight, bias, residual), part, turn, h)[1], p))
            turn += step

    return body


def backward(
    shape: Tile, group: Group, goes_down: bool, stage: str, is_centred: bool, weighs_positions: bool, name: str
) -> Any:
    """The stage "sums" leaves the partial sums of g and g * h, "write" takes their means, and "whole" does both.

    A line's own weight is left out of its sums, since they are also that weight's gradient.
    """
    has_whole_lines, does_sum, does_write = stage == "whole", stage != "write", stage != "sums"
    lines, own, is_plain = walker(shape, group, goes_down), Static(group), name == "identity"
    locate, turns, read, write, put = lines.locate, lines.turns, lines.read, lines.write, lines.put
    inside, summed, by_line, derive = lines.inside, lines.summed, lines.by_line, formula(f"{name}_backward")
    (statistics, parameters, affine), row = (
        _operands(lines, group, has_whole_lines, is_centred, weighs_positions),
        lines.row,
    )

    @inlined
    def terms(dy: Pointer, x: Pointer, pointers: Scalars, known: Scalars, part: Scalars, turn: int) -> Scalars:
        (centre, rest, inverse), rows, p = known
        gradients, h = read(dy, part, turn), (read(x, part, turn) - centre - rest) * inverse
        weights, z = affine(rows, pointers, part, turn, h)
        if is_plain:
            return gradients, weights, h
        return derive(gradients, z, p), weights, h

    def body(
        item: int, dy: Pointer, x: Pointer, weight: Pointer, bias: Pointer, residual: Pointer, centres: Pointer,
        rests: Pointer, inverses: Pointer, sums: Pointer, products: Pointer, dx: Pointer, dresidual: Pointer,
        grid: Scalars, lookups: Scalars, eps: float, p: Parameters,
    ) -> None:  # fmt: skip
        part, pointers = locate(item, grid), (weight, bias, residual)
        centre, rest, inverse = statistics(item, part, x, (centres, rests, inverses), lookups, eps)
        known = (centre, rest, inverse), parameters(weight, bias, part, lookups, x), p
        if does_sum:
            total = product = filled(row, x, 0.0)
            turn, stop, step = turns(item, part)
            while turn < stop:
                (g, weights, h), mask = terms(dy, x, pointers, known, part, turn), inside(part, turn)
                if weighs_positions:
                    g = g * weights
                total, product = total + summed(where(mask, g, 0.0)), product + summed(where(mask, g * h, 0.0))
                turn += step
            total, product = group_sum(own, item, total), group_sum(own, item, product)
        else:
            total = like(by_line(sums, part, lookups[_OF_TEMPORARIES], ZERO), centre)
            product = like(by_line(products, part, lookups[_OF_TEMPORARIES], ZERO), centre)
        if has_whole_lines:
            share = 1 / part[LENGTH]
            total, product = total * (share if is_centred else 0.0), product * share
            put(centres, item, part, 0, 1, centre)
            put(rests, item, part, 0, 1, rest)
            put(inverses, item, part, 0, 1, inverse)
        if does_write:
            turn, stop, step = turns(item, part)
            while turn < stop:
                g, weights, h = terms(dy, x, pointers, known, part, turn)
                if has_whole_lines or present(products):
                    write(dx, part, turn, (g * weights - total - h * product) * inverse)
                else:  # the statistics are constants
                    write(dx, part, turn, g * weights * inverse)
                if present(dresidual):
                    write(dresidual, part, turn, g)
                turn += step
        else:
            put(sums, item, part, 0, 2, total)
            put(sums, item, part, 1, 2, product)

    return body


def across_lines(shape: Tile, group: Group, goes_down: bool) -> Any:
    """The partial gradients of weights that belong to positions. Here a line is one weight's."""
    lines, own = walker(shape, group, goes_down), Static(group)
    locate, turns, read, summed, at = lines.locate, lines.turns, lines.read, lines.summed, lines.by_position
    put, row = lines.put, lines.row

    def body(
        item: int, dy: Pointer, x: Pointer, centres: Pointer, rests: Pointer, inverses: Pointer, partials: Pointer,
        grid: Scalars, period: int,
    ) -> None:  # fmt: skip
        part = locate(item, grid)
        total = product = filled(row, x, 0.0)
        turn, stop, step = turns(item, part)
        while turn < stop:
            g, centre, rest = read(dy, part, turn), at(centres, part, turn, period), at(rests, part, turn, period)
            h = (read(x, part, turn) - centre - rest) * at(inverses, part, turn, period)
            total, product = total + summed(g), product + summed(g * h)
            turn += step
        put(partials, item, part, 0, 2, group_sum(own, item, total))
        put(partials, item, part, 1, 2, group_sum(own, item, product))

    return body
