"""LRN within a channel, where a plain tile is slow on a GPU. `alpha` comes divided by the window's size."""

import math
from typing import Any, TypeAlias

import numpy as np

from .borders import sums_along_rows, sums_down_planes
from .damping import damping
from .lang.hints import Pointer, Scalars
from .lang.indexing import locate, unravel
from .lang.maths import rsqrt
from .lang.memory import SCALAR, load, load_flat, store, store_flat
from .lang.packs import Static, inlined, like, maximum, where
from .lang.reductions import add_layers, lane_maximum, layer_maximum
from .lang.shapes import crop, filled, only, padded, reshaped, sheared, stacked, window_sums
from .lang.tiles import Axis, Tile
from .row_pairs import reader, writer
from .walks import AHEAD, hinter, in_row, of_rows

Reach: TypeAlias = tuple[int, int]
_LIFT = np.float32(2.0**64)
"""Brings the pulls that go with the largest x back among the normal numbers."""
_HARMLESS = 2.0**16
"""Times what a window's sum can lose to underflow, this is still below the smallest normal number."""


def walking(
    shape: Tile, reaches: tuple[Reach, ...], is_three_quarters: bool, has_scale: bool, looks_ahead: bool
) -> Any:
    """A work-item takes `steps` tiles in turn down a plane; see `walks.py`."""
    (before, after), rows, damped = reaches[0], shape.shape[0], damping(is_three_quarters)
    beside, unchanged = ((0, 0), *reaches[1:]), ((0, 0),) * (len(reaches) - 1)
    loaded, zeros = shape.halo_and_padding(beside)
    head, band = (of_rows(count, shape.widened(loaded)) for count in (before + after, rows))
    tile, sideways, halo, padding, downwards = map(Static, (shape, beside, loaded, zeros, (reaches[0], *unchanged)))
    first_hint, hint = (hinter(count, shape, looks_ahead) for count in (AHEAD, rows))
    not_above, ready, waiting = (Static((cut, *unchanged)) for cut in ((before, 0), (0, after), (rows, 0)))

    def body(item: int, x: Pointer, y: Pointer, scale: Pointer, grid: Scalars, steps: int, p: Scalars) -> None:
        alpha, beta, k = p
        place = locate(tile, item, grid)
        position, height, _ = place[1][0]
        row = position * steps
        stop = min(row + steps * rows, height)
        first = load(head, x, in_row(place, row - before))
        first_hint(x, in_row(place, row + after))
        kept_sums, kept = window_sums(padded(first * first, padding), sideways), crop(crop(first, halo), not_above)
        while row < stop:
            more = load(band, x, in_row(place, row + after))
            hint(x, in_row(place, row + AHEAD + after))
            sums = stacked(kept_sums, window_sums(padded(more * more, padding), sideways))
            values, scales = stacked(kept, crop(more, halo)), window_sums(sums, downwards) * alpha + k
            store(tile, y, in_row(place, row), damped(crop(values, ready), scales, beta))
            if has_scale:
                store(tile, scale, in_row(place, row), scales)
            kept_sums, kept, row = crop(sums, waiting), crop(values, waiting), row + rows

    return body


def walking_backward(
    shape: Tile,
    reaches: tuple[Reach, ...],
    is_three_quarters: bool,
    has_scale: bool,
    looks_ahead: bool,
    in_pairs: bool,
    can_underflow: bool,
) -> Any:
    """The same for the gradient. A row of x completes the scales `after` rows up, and dx `before` rows above those.

    The windows' pulls are summed before they meet the centre's x. With a huge x a pull `can_underflow` although that
    product matters. A work-item that meets such an x goes down a second time, with its pulls lifted.
    """
    (before, after), rows, damped = reaches[0], shape.shape[0], damping(is_three_quarters)
    lag, unchanged = before + after, ((0, 0),) * (len(reaches) - 1)
    beside, mirrored = ((0, 0), *reaches[1:]), ((0, 0), *(reach[::-1] for reach in reaches[1:]))
    wide = shape.widened(mirrored)
    tile, near, far = of_rows(rows, shape), of_rows(rows, wide), of_rows(rows, wide.widened(beside))
    kept, kept_far = of_rows(lag, shape), of_rows(lag, wide.widened(beside))
    window, sideways, mirror = map(Static, (reaches, beside, mirrored))
    downwards, waiting, at_scales, at_result, lagging = (
        Static((cut, *unchanged)) for cut in ((before, after), (rows, 0), (before, after), (0, lag), (after, before))
    )
    warm_up, one_element = -(-lag // rows) * rows, Static(SCALAR)
    hint, write = hinter(rows, shape, looks_ahead), writer(tile, in_pairs)
    (fetch_x, x_arrived), (fetch_dy, dy_arrived) = reader(far, in_pairs, lag), reader(near, in_pairs, before)
    in_rows = Static((shape.size // shape.shape[-1], shape.shape[-1]))

    @inlined
    def walk(dy: Pointer, x: Pointer, scale: Pointer, dx: Pointer, strip: Scalars, p: Scalars, lift: float) -> Any:
        """Returns whether some x was so large that underflow could matter, or was NaN and could hide one."""
        (alpha, beta, k), (place, first, stop) = p, strip
        row, largest = first - warm_up, filled(one_element, x, 0.0)
        old_values = load(kept_far, x, in_row(place, row))
        old_direct = old_pulls = filled(kept, x, 0.0)
        coming = fetch_x(x, in_row(place, row + lag)), fetch_dy(dy, in_row(place, row + before))
        while row < stop:
            more, gradients, ahead = x_arrived(x, coming[0], place), dy_arrived(dy, coming[1], place), row + rows
            coming = fetch_x(x, in_row(place, ahead + lag)), fetch_dy(dy, in_row(place, ahead + before))
            hint(x, in_row(place, row + AHEAD + lag))
            hint(dy, in_row(place, row + AHEAD + before))
            around = stacked(old_values, more)
            values = crop(around, sideways)
            if has_scale:
                given = like(load(near, scale, in_row(place, row + before)), more)
                scales = where(given == 0.0, 1.0, given)  # outside the array
            else:
                scales = window_sums(around * around, window) * alpha + k
            own, root = damped(gradients, scales, beta), rsqrt(scales)
            shares = crop(values, at_scales) * root * (alpha * lift) * root
            direct = stacked(old_direct, crop(own, mirror))
            pulls = stacked(old_pulls, window_sums(shares * own, mirror))
            if row >= first:
                centre, sums = crop(crop(values, at_result), mirror), window_sums(pulls, downwards)
                result = crop(direct, lagging) + centre * (np.float32(-2.0) * beta / lift) * sums
                if can_underflow:
                    largest = maximum(largest, lane_maximum(layer_maximum(reshaped(abs(centre), in_rows))))
                    if lift > 1.0:
                        is_better = (abs(centre) > 1.0) & (abs(sums) < math.inf)
                        result = where(is_better, result, load(tile, dx, in_row(place, row)))
                write(dx, in_row(place, row), result)
            old_values, old_direct = crop(around, waiting), crop(direct, waiting)
            old_pulls, row = crop(pulls, waiting), ahead
        return not only(largest) <= _HARMLESS

    def body(
        item: int, dy: Pointer, x: Pointer, scale: Pointer, dx: Pointer, grid: Scalars, steps: int, p: Scalars
    ) -> None:
        place = locate(tile, item, grid)
        position, height, _ = place[1][0]
        early = place[0] & 1 if in_pairs else 0  # a plane that starts with an odd row
        strip, lift = (place, position * steps - early, min((position + rows) * steps - early, height)), np.float32(1.0)
        # At most twice. As a loop, the long code of `walk` is there only once.
        while walk(dy, x, scale, dx, strip, p, lift) and lift == 1.0:
            lift = _LIFT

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
