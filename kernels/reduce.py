"""Sums, products and extremes of lines. Each part leaves a partial result, and a second launch combines those."""

import math
from typing import Any, NamedTuple

from .lang.groups import group_maximum, group_minimum, group_product, group_sum
from .lang.hints import Pack, Pointer, Scalars
from .lang.maths import sqrt
from .lang.memory import read, write
from .lang.packs import Static, inlined, like, maximum, minimum, where
from .lang.reductions import (
    lane_maximum,
    lane_minimum,
    lane_product,
    lane_sum,
    layer_maximum,
    layer_minimum,
    layer_product,
    layer_sum,
)
from .lang.shapes import filled
from .lang.tiles import Course, Group
from .lines import walker
from .partials import as_pack, entry_at, share_of
from .sums import added


@inlined
def _sum(a: Pack, b: Pack) -> Pack:
    return a + b


@inlined
def _product(a: Pack, b: Pack) -> Pack:
    return a * b


class _Combination(NamedTuple):
    neutral: float
    of_two: Any
    of_layers: Any
    of_lanes: Any
    of_group: Any


_SUM = _Combination(0.0, _sum, layer_sum, lane_sum, group_sum)
_PRODUCT = _Combination(1.0, _product, layer_product, lane_product, group_product)
_MAXIMUM = _Combination(-math.inf, maximum, layer_maximum, lane_maximum, group_maximum)
_MINIMUM = _Combination(math.inf, minimum, layer_minimum, lane_minimum, group_minimum)
_MODES = dict.fromkeys(("add", "avg", "norm1", "norm2"), _SUM) | dict.fromkeys(("mul", "mul_no_zeros"), _PRODUCT)
_MODES |= {"max": _MAXIMUM, "amax": _MAXIMUM._replace(neutral=0.0), "min": _MINIMUM}


def partial(course: Course, mode: str) -> Any:
    (neutral, of_two, of_layers, of_lanes, of_group), own, goes_down = (
        _MODES[mode],
        Static(course.group),
        course.goes_down,
    )
    lines = walker(course._replace(tile=course.tile._replace(fill=neutral)))
    locate, turns, read_tile, put, row = lines.locate, lines.turns, lines.read, lines.put, lines.row
    takes_magnitudes, takes_squares, skips_zeros = mode in ("amax", "norm1"), mode == "norm2", mode == "mul_no_zeros"

    def body(item: int, x: Pointer, partials: Pointer, grid: Scalars) -> None:
        part, result = locate(item, grid), filled(row, partials, neutral)
        turn, stop, step = turns(item, part)
        while turn < stop:
            values = like(read_tile(x, part, turn), result)
            values = abs(values) if takes_magnitudes else values * values if takes_squares else values
            layer = of_layers(where(values == 0.0, 1.0, values) if skips_zeros else values)
            result = of_two(result, layer) if goes_down else of_two(result, of_lanes(layer))
            turn += step
        put(partials, item, part, of_group(own, item, result))

    return body


def combine(group: Group, mode: str) -> Any:
    (neutral, of_two, _, _, of_group), own = _MODES[mode], Static(group)
    is_sum, is_mean, is_root = _MODES[mode] is _SUM, mode == "avg", mode == "norm2"

    def body(item: int, partials: Pointer, y: Pointer, layout: Scalars, terms: float) -> None:
        number, writes, (entry, stop, step) = share_of(own, item, layout)
        running = as_pack(partials, neutral), as_pack(partials, 0.0)
        while entry < stop:
            value = as_pack(partials, read(partials, entry_at(number, entry, layout)))
            running = added(running, value) if is_sum else (of_two(running[0], value), running[1])
            entry += step
        result = of_group(own, item, running[0])
        if writes:
            write(y, number, result / terms if is_mean else sqrt(result) if is_root else result)

    return body
