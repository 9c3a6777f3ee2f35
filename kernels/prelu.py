"""A leaky ReLU with a slope for each channel, and its gradient."""

from typing import Any

from .lang.groups import group_sum
from .lang.hints import Pointer, Scalars
from .lang.packs import Static, like, where
from .lang.shapes import filled
from .lang.tiles import Group, Tile
from .lines import ONE, walker


def forward(shape: Tile, group: Group, goes_down: bool) -> Any:
    lines = walker(shape, group, goes_down)
    locate, turns, read, write, by_line = lines.locate, lines.turns, lines.read, lines.write, lines.by_line

    def body(item: int, x: Pointer, weight: Pointer, y: Pointer, grid: Scalars, lookup: Scalars) -> None:
        part = locate(item, grid)
        slopes, (turn, stop, step) = by_line(weight, part, lookup, ONE), turns(item, part)
        while turn < stop:
            values = read(x, part, turn)
            write(y, part, turn, where(values > 0.0, values, values * like(slopes, values)))
            turn += step

    return body


def backward(shape: Tile, group: Group, goes_down: bool) -> Any:
    lines, own = walker(shape, group, goes_down), Static(group)
    locate, turns, read, write, by_line = lines.locate, lines.turns, lines.read, lines.write, lines.by_line
    summed, put, row = lines.summed, lines.put, lines.row

    def body(
        item: int, dy: Pointer, x: Pointer, weight: Pointer, dx: Pointer, partials: Pointer, grid: Scalars,
        lookup: Scalars,
    ) -> None:  # fmt: skip
        part, total = locate(item, grid), filled(row, x, 0.0)
        slopes, (turn, stop, step) = like(by_line(weight, part, lookup, ONE), total), turns(item, part)
        while turn < stop:
            gradients, values = read(dy, part, turn), read(x, part, turn)
            write(dx, part, turn, where(values > 0.0, gradients, where(values <= 0.0, gradients * slopes, values)))
            total = total + summed(where(values > 0.0, 0.0, gradients * values))
            turn += step
        total = group_sum(own, item, total)
        put(partials, item, part, 0, 2, total)
        put(partials, item, part, 1, 2, total)  # `totals` adds two fields

    return body
