"""Runs a short program of `operations.py` on each element.

Its values are numbered: first the inputs, then the numbers, then each step's result. Each operand has
`(outer strides, innermost stride)`, and a tile runs along the innermost axis.
"""

from typing import Any

from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import SCALAR, load, store
from .lang.packs import Static, converted, inlined, integers
from .lang.tiles import Tile
from .operations import operation

Step = tuple[Any, ...]
"""An operation's name, and the numbers of its arguments."""


def _placer(shape: Tile, way: str) -> Any:
    lanes, is_same, is_next = shape.size, way == "same", way == "next"

    @inlined
    def place(at: Scalars, extent: int, view: Scalars) -> Scalars:
        if is_same:
            return dot(at, view[0]), ((0, 1),)
        if is_next:
            return dot(at, view[0]), ((at[-1] * lanes, extent),)
        return dot(at, view[0]), ((at[-1] * lanes, extent, view[1]),)

    return place


def _inputs(count: int, shape: Tile, ways: tuple[str, ...], dtype: str) -> Any:
    """A function that gives so many of the first values, which are inputs and numbers, in every lane."""
    number, wanted, zeros, has_earlier = count - 1, Static(dtype), Static([0] * shape.size), count > 1
    way, constant = ways[number] if count < len(ways) else "number", count - len(ways)
    tile, place = Static(SCALAR if way == "same" else shape), _placer(shape, way)
    earlier: Any = has_earlier and _inputs(number, shape, ways, dtype)
    is_absent, is_number = way == "absent", way == "number"

    @inlined
    def inputs(pointers: Scalars, at: Scalars, extent: int, views: Scalars, numbers: Scalars) -> Any:
        nothing = -converted(integers(zeros), wanted)
        if is_absent:
            value = nothing
        elif is_number:
            value = nothing + numbers[constant]
        else:
            value = converted(load(tile, pointers[number], place(at, extent, views[number])), wanted) + nothing
        if has_earlier:
            return (*earlier(pointers, at, extent, views, numbers), value)
        return (value,)

    return inputs


def _results(steps: tuple[Step, ...]) -> Any:
    """A function that appends the results of these steps to the values."""
    (name, *numbers), has_earlier = steps[-1], len(steps) > 1
    earlier: Any = has_earlier and _results(steps[:-1])
    apply, count, (one, two, three) = operation(name), len(numbers), (*numbers, 0, 0)[:3]

    @inlined
    def results(given: Scalars) -> Any:
        if has_earlier:  # noqa: SIM108  (Numba drops only the other branch of a statement)
            values = earlier(given)
        else:
            values = given
        if count == 1:
            return (*values, apply(values[one]))
        if count == 2:
            return (*values, apply(values[one], values[two]))
        return (*values, apply(values[one], values[two], values[three]))

    return results


def program(shape: Tile, ways: tuple[str, ...], steps: tuple[Step, ...], constants: int, dtype: str) -> Any:
    inputs, results = _inputs(len(ways) - 1 + constants, shape, ways, dtype), _results(steps)
    tile, place = Static(shape), _placer(shape, "next" if ways[-1] == "next" else "apart")

    def body(
        item: int, a: Pointer, b: Pointer, c: Pointer, d: Pointer, e: Pointer, f: Pointer, y: Pointer, axes: Scalars,
        extent: int, views: Scalars, numbers: Scalars,
    ) -> None:  # fmt: skip
        at = unravel(item, axes)
        store(
            tile, y, place(at, extent, views[-1]), results(inputs((a, b, c, d, e, f), at, extent, views, numbers))[-1]
        )

    return body
