"""A linear layer with few rows, as one dot product for each result, with its bias, residual and activation.

Matrix units gain nothing there, and BLAS would need a second launch for the epilogue.
"""

from typing import Any

from .formulas import Parameters, formula
from .lang.groups import group_number, group_sum, is_leader, shared_range
from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import SCALAR, load, present, write
from .lang.packs import Static, like
from .lang.reductions import lane_sum
from .lang.shapes import filled
from .lang.tiles import Group, Tile

_ONE_ELEMENT = Static(SCALAR)
_NO_BOUNDS = ((0, 1),)


def products(name: str, shape: Tile, group: Group) -> Any:
    """The members of a group take the `tiles` of a row of x and of w in rotation."""
    apply, tile, own, lanes = formula(name), Static(shape), Static(group), shape.size

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, columns: Scalars,
        results: int, tiles: int, views: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        of_x, of_w, of_bias, of_residual, of_y = views
        number = group_number(own, item)
        at = unravel(min(number, results - 1), columns)
        total, addend = filled(tile, x, 0.0), filled(_ONE_ELEMENT, x, -0.0)
        if present(bias):
            addend = like(load(_ONE_ELEMENT, bias, (dot(at, of_bias), _NO_BOUNDS)), addend)
        if present(residual):
            addend = addend + load(_ONE_ELEMENT, residual, (dot(at, of_residual), _NO_BOUNDS))
        turn, stop, step = shared_range(own, item, tiles)
        while turn < stop:
            place = ((turn * lanes, tiles * lanes),)
            total = total + load(tile, x, (dot(at, of_x), place)) * load(tile, w, (dot(at, of_w), place))
            turn += step
        result = group_sum(own, item, lane_sum(total))
        if number < results and is_leader(own, item):
            write(y, dot(at, of_y), apply(result + addend, p))

    return body
