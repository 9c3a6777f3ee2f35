"""Resizing and its gradient. Both gather, and an element whose weight is 0 is left out, with its Inf or NaN.

Along each spatial axis, x has `extent` elements and the result has `size`. Element `i` of the result lies at
`(advance * i + shift) / denominator` in x, so every position is exact. `advance` and `denominator` are Divisors.
"""

from typing import Any

from .images import along, paired_places
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import SCALAR, load, store
from .lang.packs import Static, inlined, integers, like, maximum, minimum, where
from .lang.shapes import filled, taken
from .lang.tiles import Band, Tile
from .sums import added

_ONE = Static(SCALAR)
_EXTENT, _SIZE, _ADVANCE, _SHIFT, _DENOMINATOR = range(5)


def _resizer(number: int, shape: tuple[int, ...], tile: Tile, band: Band, is_linear: bool, is_backward: bool) -> Any:
    """A function that resizes a pack of `shape` along the axis of this number, and sums the band's taps."""
    results, tap = along(number, tile, range(len(band.firsts))), band.taps - 1
    sources = along(number, tile, (first + tap for first in band.firsts))
    picks = [first + tap + tile.axes[number].before for first in band.firsts]
    selection = Static(([picks if axis == number else list(range(n)) for axis, n in enumerate(shape)], 0.0))
    has_earlier = tap > 0
    earlier: Any = has_earlier and _resizer(number, shape, tile, band._replace(taps=tap), is_linear, is_backward)

    @inlined
    def resized(values: Pack, source: int, result: int, axis: Scalars) -> Pack:
        extent, advance, shift, denominator, scale = axis
        read, written, tapped = integers(sources) + source, integers(results) + result, taken(values, selection)
        in_x, in_y = (written, read) if is_backward else (read, written)
        distance = minimum(maximum(in_y * advance + shift, 0), (extent - 1) * denominator) - in_x * denominator
        if is_linear:
            weights = (denominator - abs(like(distance, values))) * scale
            counts, term = weights > 0.0, tapped * weights
        else:
            counts, term = (distance >= 0) & (distance < denominator), tapped
        if has_earlier:
            total = earlier(values, source, result, axis)
            return where(counts, total + term, total)
        return where(counts, term, -0.0)

    return resized


def tiled(source: Tile, result: Tile, bands: tuple[Band, Band], is_linear: bool, is_backward: bool) -> Any:
    """For sizes in a simple ratio, so that every tile has the same taps. Their weights may still differ."""
    places = paired_places((bands[0].step, bands[1].step), (result.shape[0], result.shape[1]), source)
    first = int(result.shape[0] > source.shape[0])  # the pack between the two axes is then the smaller one
    second, between = (
        1 - first,
        tuple((result if axis == first else source).shape[axis] for axis in range(len(source.axes))),
    )
    along_first = _resizer(first, source.shape, source, bands[first], is_linear, is_backward)
    along_second = _resizer(second, between, source, bands[second], is_linear, is_backward)
    read, written = Static(source), Static(result)

    def body(item: int, x: Pointer, y: Pointer, grid: Scalars, axes: Scalars) -> None:
        in_x, in_y = places(unravel(item, grid[0]), grid[1], grid[2])
        values = along_first(load(read, x, in_x), in_x[1][first][0], in_y[1][first][0], axes[first])
        store(written, y, in_y, along_second(values, in_x[1][second][0], in_y[1][second][0], axes[second]))

    return body


@inlined
def _position(index: int, axis: Scalars) -> Any:
    """Of an element of the result, held within x, and times `denominator`."""
    return min(max(axis[_ADVANCE][0] * index + axis[_SHIFT], 0), (axis[_EXTENT] - 1) * axis[_DENOMINATOR][0])


@inlined
def _first_from(position: int, axis: Scalars) -> Any:
    """The first element of the result at or after such a position."""
    return min(unravel(max(position - axis[_SHIFT], 0) + axis[_ADVANCE][0] - 1, (axis[_ADVANCE],))[0], axis[_SIZE])


def gathering(shape: Tile, is_last: bool, is_linear: bool, is_backward: bool) -> Any:
    """For any sizes and views, along three axes. A tile's lanes are channels, which share their weights."""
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
