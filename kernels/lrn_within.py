"""LRN within a channel, where a plain tile is slow on a GPU. `alpha` comes divided by the window's size."""

import math
from typing import Any, TypeAlias

from .borders import sums_along_rows, sums_down_planes
from .damping import damping
from .lang.hints import Pointer, Scalars
from .lang.indexing import locate, unravel
from .lang.maths import rsqrt
from .lang.memory import load, load_flat, store, store_flat
from .lang.packs import Static, inlined, like, where
from .lang.reductions import add_layers
from .lang.shapes import crop, filled, sheared, stacked, window_sums
from .lang.tiles import Axis, Tile

Reach: TypeAlias = tuple[int, int]
_LIFT = 2.0**64


@inlined
def _in_row(place: Scalars, row: int) -> Scalars:
    offset, axes = place
    _, height, stride = axes[0]
    return offset, ((row, height, stride),) + axes[1:]  # noqa: RUF005 (Numba cannot unpack into a tuple)


def walking(shape: Tile, reaches: tuple[Reach, ...], is_three_quarters: bool, has_scale: bool) -> Any:
    """A work-item takes `steps` tiles in turn down a plane, and keeps the rows that they share in registers."""
    (before, after), rows, damped = reaches[0], shape.shape[0], damping(is_three_quarters)
    beside, unchanged = ((0, 0), *reaches[1:]), ((0, 0),) * (len(reaches) - 1)
    other_axes = shape.widened(beside).axes[1:]
    head, band = (
        Static(shape._replace(axes=(Axis(n, may_start_outside=True), *other_axes))) for n in (before + after, rows)
    )
    tile, sideways, downwards = map(Static, (shape, beside, (reaches[0], *unchanged)))
    not_above, ready, waiting = (Static((cut, *unchanged)) for cut in ((before, 0), (0, after), (rows, 0)))

    def body(item: int, x: Pointer, y: Pointer, scale: Pointer, grid: Scalars, steps: int, p: Scalars) -> None:
        alpha, beta, k = p
        place = locate(tile, item, grid)
        position, height, _ = place[1][0]
        row = position * steps
        stop = min(row + steps * rows, height)
        first = load(head, x, _in_row(place, row - before))
        kept_sums, kept = window_sums(first * first, sideways), crop(crop(first, sideways), not_above)
        while row < stop:
            more = load(band, x, _in_row(place, row + after))
            sums, values = stacked(kept_sums, window_sums(more * more, sideways)), stacked(kept, crop(more, sideways))
            scales = window_sums(sums, downwards) * alpha + k
            store(tile, y, _in_row(place, row), damped(crop(values, ready), scales, beta))
            if has_scale:
                store(tile, scale, _in_row(place, row), scales)
            kept_sums, kept, row = crop(sums, waiting), crop(values, waiting), row + rows

    return body


def walking_backward(
    shape: Tile, reaches: tuple[Reach, ...], is_three_quarters: bool, has_scale: bool, can_underflow: bool
) -> Any:
    """The same for the gradient. A row of x completes the scales `after` rows up, and dx `before` rows above those.

    The windows' pulls are summed before they meet the centre's x. With a huge x a pull `can_underflow` although that
    product matters, so a second sum keeps them lifted.
    """
    (before, after), rows, damped = reaches[0], shape.shape[0], damping(is_three_quarters)
    lag, unchanged = before + after, ((0, 0),) * (len(reaches) - 1)
    beside, mirrored = ((0, 0), *reaches[1:]), ((0, 0), *(reach[::-1] for reach in reaches[1:]))

    def of_rows(count: int, tile: Tile) -> Static:
        return Static(tile._replace(axes=(Axis(count, may_start_outside=True), *tile.axes[1:])))

    wide = shape.widened(mirrored)
    tile, near, far = of_rows(rows, shape), of_rows(rows, wide), of_rows(rows, wide.widened(beside))
    kept, kept_near, sideways, mirror = of_rows(lag, shape), of_rows(lag, wide), Static(beside), Static(mirrored)
    downwards, waiting, at_scales, at_result, lagging = (
        Static((cut, *unchanged)) for cut in ((before, after), (rows, 0), (before, after), (0, lag), (after, before))
    )
    warm_up = -(-2 * lag // rows) * rows

    def body(
        item: int, dy: Pointer, x: Pointer, scale: Pointer, dx: Pointer, grid: Scalars, steps: int, p: Scalars
    ) -> None:
        alpha, beta, k = p
        place = locate(tile, item, grid)
        position, height, _ = place[1][0]
        first = position * steps
        row, stop = first - warm_up, min(first + steps * rows, height)
        old_squares = old_values = filled(kept_near, x, 0.0)
        old_direct = old_pulls = old_lifted = filled(kept, x, 0.0)
        while row < stop:
            more, gradients = load(far, x, _in_row(place, row + lag)), load(near, dy, _in_row(place, row + before))
            squares = stacked(old_squares, window_sums(more * more, sideways))
            values = stacked(old_values, crop(more, sideways))
            if has_scale:
                given = like(load(near, scale, _in_row(place, row + before)), more)
                scales = where(given == 0.0, 1.0, given)  # outside the array
            else:
                scales = window_sums(squares, downwards) * alpha + k
            own, root = damped(gradients, scales, beta), rsqrt(scales)
            shares = crop(values, at_scales) * root * alpha * root
            direct, pulls = (
                stacked(old_direct, crop(own, mirror)),
                stacked(old_pulls, window_sums(shares * own, mirror)),
            )
            lifted = stacked(old_lifted, window_sums(shares * _LIFT * own, mirror))
            if row >= first:
                centre = crop(crop(values, at_result), mirror) * (-2.0 * beta)
                indirect = centre * window_sums(pulls, downwards)
                if can_underflow:
                    large = window_sums(lifted, downwards)
                    indirect = where(
                        (abs(centre) > 1.0) & (abs(large) < math.inf), centre * (1 / _LIFT) * large, indirect
                    )
                store(tile, dx, _in_row(place, row), crop(direct, lagging) + indirect)
            old_squares, old_values, old_direct = crop(squares, waiting), crop(values, waiting), crop(direct, waiting)
            old_pulls, old_lifted, row = crop(pulls, waiting), crop(lifted, waiting), row + rows

    return body


def flat(shape: Tile, reach: Reach, skew: int, wave: int, is_three_quarters: bool, has_scale: bool) -> Any:
    """For odd rows. A pack runs on across the ends of rows and planes, so that every access is wide and aligned.

    A row is `skew` longer than a multiple of the tile's chunk. With its halo, a pack may hold only one row's end.
    """
    (before, after), lanes, damped = reach, shape.size, damping(is_three_quarters)
    starts, columns = [row * skew - before for row in range(-before, after + 1)], before + lanes + after
    around, height = Axis(lanes, -min(starts), max(starts) + before + after, may_start_outside=True), len(starts)
    spans = Static(tuple(range(around.before + start, around.before + start + columns) for start in starts))
    tile, wide, one_row = map(Static, (shape, shape._replace(axes=(Axis(height), around)), Tile((Axis(columns),))))
    window, middle = Static(reach), Static((reach, reach))
    margin = around.length + shape.chunk  # no access reaches this far to either side of a row's pack

    def body(
        item: int, x: Pointer, y: Pointer, scale: Pointer, size: int, planes: Scalars, lines: Scalars, p: Scalars
    ) -> None:
        (alpha, beta, k), plane, width = p, planes[0], lines[0]
        start, pitch = item * lanes, width - skew
        _, pixel = unravel(start + plane - before, (planes,))
        _, column = unravel(pixel, (lines,))
        leading = pixel - (item & (wave - 1)) * lanes  # so that all of a wave takes the same branch
        if before * width + margin <= leading <= plane - after * width - margin - wave * lanes:
            # The wave's rows lie in one plane, margins and all. Constant bounds that say so leave no test in the code.
            inside = (start - before * pitch - margin, ((0, height, pitch), (margin, 3 * margin)))
            values = sheared(load(wide, x, inside), spans)
            own, sums = crop(values, middle), add_layers(filled(one_row, x, -0.0), values * values)
        else:
            values = sheared(load_flat(wide, x, (start - before * pitch, pitch, size)), spans)
            own, sums = crop(values, middle), sums_down_planes(values * values, window, plane - pixel, width, plane)
        scales = sums_along_rows(sums, window, min(width - column, columns)) * alpha + k
        store_flat(tile, y, (start, 0, size), damped(own, scales, beta))
        if has_scale:
            store_flat(tile, scale, (start, 0, size), scales)

    return body
