"""A leaky ReLU with a slope for each channel, and its gradient."""

from typing import Any

from .lang.groups import group_sum
from .lang.hints import Pointer, Scalars
from .lang.packs import Static, like, where
from .lang.shapes import filled
from .lang.tiles import Course
from .lines import ONE, by_line, walker


def forward(course: Course) -> Any:
    lines = walker(course)
    locate, turns, read, write, numbers = lines.locate, lines.turns, lines.read, lines.write, lines.numbers

    def body(item: int, x: Pointer, weight: Pointer, y: Pointer, grid: Scalars, lookup: Scalars, stride: int) -> None:
        part = locate(item, grid)
        slopes, (turn, stop, step) = by_line(weight, numbers(part, lookup), stride, ONE), turns(item, part)
        while turn < stop:
            values = read(x, part, turn)
            write(y, part, turn, where(values > 0.0, values, values * like(slopes, values)))
            turn += step

    return body


def backward(course: Course) -> Any:
    lines, own = walker(course), Static(course.group)
    locate, turns, read, write, numbers = lines.locate, lines.turns, lines.read, lines.write, lines.numbers
    summed, put, row = lines.summed, lines.put, lines.row

    def body(
        item: int, dy: Pointer, x: Pointer, weight: Pointer, dx: Pointer, partials: Pointer, grid: Scalars,
        lookup: Scalars, stride: int,
    ) -> None:  # fmt: skip
        part, total = locate(item, grid), filled(row, x, 0.0)
        slopes = like(by_line(weight, numbers(part, lookup), stride, ONE), total)
        turn, stop, step = turns(item, part)
        while turn < stop:
            gradients, values = read(dy, part, turn), read(x, part, turn)
            write(dx, part, turn, where(values > 0.0, gradients, where(values <= 0.0, gradients * slopes, values)))
            total = total + summed(where(values > 0.0, 0.0, gradients * values))
            turn += step
        put(partials, item, part, group_sum(own, item, total))

    return body
