"""Resizing and its gradient, for any view. Both gather, and a tile's lanes are channels, which share their weights.

Along each of three spatial axes, x has `extent` elements and the result has `size`. Element `i` of the result lies at
`(advance * i + shift) / denominator` in x, so every position is exact. `advance` and `denominator` are Divisors.
"""

from typing import Any

from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import SCALAR, load, store
from .lang.packs import Static, inlined
from .lang.shapes import filled
from .lang.tiles import Tile
from .sums import added

_ONE = Static(SCALAR)
_EXTENT, _SIZE, _ADVANCE, _SHIFT, _DENOMINATOR = range(5)


@inlined
def _position(index: int, axis: Scalars) -> Any:
    """Of an element of the result, held within x, and times `denominator`."""
    return min(max(axis[_ADVANCE][0] * index + axis[_SHIFT], 0), (axis[_EXTENT] - 1) * axis[_DENOMINATOR][0])


@inlined
def _first_from(position: int, axis: Scalars) -> Any:
    """The first element of the result at or after such a position."""
    return min(unravel(max(position - axis[_SHIFT], 0) + axis[_ADVANCE][0] - 1, (axis[_ADVANCE],))[0], axis[_SIZE])


def gathering(shape: Tile, is_last: bool, is_linear: bool, is_backward: bool) -> Any:
    """A tap whose weight is 0 is never read, so Inf and NaN reach no further than they must."""
    tile, lanes = Static(shape), shape.size

    @inlined
    def taps(index: int, axis: Scalars) -> Scalars:
        denominator = axis[_DENOMINATOR][0]
        if is_backward:
            first = _first_from(index * denominator - (denominator - 1) * is_linear, axis) if index else 0
            return first, _first_from((index + 1) * denominator, axis) if index < axis[_EXTENT] - 1 else axis[_SIZE]
        first, rest = unravel(_position(index, axis), (axis[_DENOMINATOR],))
        return first, first + (2 if is_linear and rest else 1)

    @inlined
    def weight(index: int, tap: int, axis: Scalars, model: Any) -> Any:
        """Times `denominator`."""
        own, other = (tap, index) if is_backward else (index, tap)
        return model + (axis[_DENOMINATOR][0] - abs(_position(own, axis) - other * axis[_DENOMINATOR][0]))

    @inlined
    def place(at: Scalars, view: Scalars, channels: int) -> Scalars:
        if is_last:
            return dot(at, view), ((0, channels - at[1]),)
        return dot(at, view), ((0, channels - at[1], view[1]),)

    def body(item: int, source: Pointer, result: Pointer, grid: Scalars, scale: float) -> None:
        counts, channels, (of_source, of_result), (deep, high, wide) = grid
        n, a, b, c, d = unravel(item, counts)
        at = (n, d * lanes, a, b, c) if is_last else (n, a * lanes, b, c, d)
        (front, back), (top, bottom), (left, right) = taps(at[2], deep), taps(at[3], high), taps(at[4], wide)
        total, excess, zero = filled(tile, source, -0.0), filled(tile, source, 0.0), filled(_ONE, source, 0.0)
        for i in range(front, back):
            for j in range(top, bottom):
                for k in range(left, right):
                    values = load(tile, source, place((at[0], at[1], i, j, k), of_source, channels))
                    if is_linear:
                        outer = weight(at[2], i, deep, zero) * weight(at[3], j, high, zero) * scale
                        values = values * (outer * weight(at[4], k, wide, zero))
                    if is_backward:  # any number of elements may have come from this one
                        total, excess = added((total, excess), values)
                    else:
                        total = total + values
        store(tile, result, place(at, of_result, channels), total)

    return body
