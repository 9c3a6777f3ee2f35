"""Convolution with many channels in a group, in channels-last, with its bias, residual and activation.

A work-item has some pixels, counted through all rows and images, and a run of filters in its lanes. For each tap and
channel it adds the product of a column of x and a row of w. Only a CPU is offered this, for a GPU has matrix units.
"""

import functools
from typing import Any

from .formulas import Parameters, formula
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import load, prefetch_on_cpu, present, store
from .lang.packs import Static, inlined, where
from .lang.shapes import filled, stacked
from .lang.tiles import Axis, Tile

_ROWS_AHEAD, _LANES_IN_A_CACHE_LINE = 12, 16
_NO_BOUNDS = ((0, 1, 0), (0, 1))
_ONE = Static(Tile((Axis(), Axis())))


@inlined
def _joined(first: Any, second: Any) -> Any:
    return first + second


@functools.cache
def _for_each(count: int, function: Any, join: Any) -> Any:
    """Joins the results of `function` for `count` numbers from `first` on, with no loop."""
    if count == 1:
        return function
    half = count // 2
    lower, upper = _for_each(half, function, join), _for_each(count - half, function, join)
    return inlined(lambda first, given: join(lower(first, given), upper(first + half, given)))


@inlined
def _under_tap(pixel: int, given: Any) -> Any:
    """The offset in x of what a tap meets for this pixel of the result, and whether that is no padding."""
    last, axes, slides, shifts, extents, of_x = given
    n, depth, row, column = unravel(min(pixel, last), axes)
    at = depth * slides[0] + shifts[0], row * slides[1] + shifts[1], column * slides[2] + shifts[2]
    is_inside = (at[0] >= 0) & (at[0] < extents[0]) & (at[1] >= 0) & (at[1] < extents[1])
    is_inside &= (at[2] >= 0) & (at[2] < extents[2])
    return ((dot((n, 0, at[0], at[1], at[2]), of_x) * is_inside, 1 * is_inside),)


@inlined
def _element(pixel: int, given: Any) -> Pack:
    x, places, channel = given
    return load(_ONE, x, (places[pixel][0] + channel, _NO_BOUNDS))


@inlined
def _inside(pixel: int, given: Any) -> Pack:
    x, places = given
    return filled(_ONE, x, places[pixel][1])


def product(name: str, result: Tile, terms_at_once: int, is_pointwise: bool) -> Any:
    """Work-items go through a band of pixels for one run of filters after another, so that both stay in the cache."""
    apply, (tall, lanes) = formula(name), result.shape
    under_tap = _for_each(tall, _under_tap, _joined)
    elements, insides = (_for_each(tall, function, stacked) for function in (_element, _inside))
    written, row = Static(result), Static(result._replace(axes=(Axis(), Axis(lanes))))
    lines = Static(Tile((Axis(max(lanes // _LANES_IN_A_CACHE_LINE, 1)), Axis())))

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, counts: Scalars,
        sizes: Scalars, windows: Scalars, views: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        (pixels, filters, channels, taps), (of_x, of_w, of_residual, of_y) = sizes, views
        axes, window, slides, dilations, befores, extents = windows
        band, group, run, within = unravel(item, counts)
        tiles_in_band = counts[2][0]  # a Divisor's value
        top = (band * tiles_in_band + within) * tall
        if top >= pixels:
            return
        first, remaining = group * filters + run * lanes, filters - run * lanes
        zeros = total = filled(written, x, 0.0)
        for tap in range(1 if is_pointwise else taps):
            layer, line, place = unravel(tap, window)
            shifts = (
                layer * dilations[0] - befores[0],
                line * dilations[1] - befores[1],
                place * dilations[2] - befores[2],
            )
            places = under_tap(top, (pixels - 1, axes, slides, shifts, extents, of_x))
            weights_at, of_tap = dot((first, 0, layer, line, place), of_w), zeros
            for start in range(0, channels, terms_at_once):
                some = zeros
                for channel in range(start, min(start + terms_at_once, channels)):
                    at = weights_at + channel * of_w[1]
                    prefetch_on_cpu(
                        lines, w, (at + _ROWS_AHEAD * of_w[1], ((0, lanes, _LANES_IN_A_CACHE_LINE), (0, 1)))
                    )
                    weights = load(row, w, (at, ((0, 1, 0), (0, remaining))))
                    some = some + elements(0, (x, places, group * channels + channel)) * weights
                of_tap = of_tap + some
            total = of_tap if is_pointwise else total + where(insides(0, (x, places)) > 0, of_tap, 0.0)
        if present(bias):
            total = total + load(row, bias, (first, ((0, 1, 0), (0, remaining))))
        if present(residual):
            total = total + load(written, residual, (first, ((top, pixels, of_residual), (0, remaining))))
        store(written, y, (first, ((top, pixels, of_y), (0, remaining))), apply(total, p))

    return body
