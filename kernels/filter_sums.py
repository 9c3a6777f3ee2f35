"""The weight gradient of a convolution with few channels in a group.

A work-item keeps one sum for each tap of a section of the filter, and goes through some tiles of dy. Each element of x
that it loads serves all those taps. A group leaves one partial result, and `totals` adds those up.
"""

from typing import Any

import numpy as np

from .lang.groups import group_number, group_sum, is_leader, members
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import load, prefetch_on_cpu, read, store, write
from .lang.packs import Static, converted, inlined
from .lang.reductions import lane_sum, layer_sum, product_adder
from .lang.shapes import filled, only, reshaped
from .lang.tiles import Axis, Group, Taps, Tile
from .partials import no_sum, share_of
from .strip_products import CACHE_LINE, Term, strip_adder
from .sums import added
from .volumes import placer, positions

_AHEAD, _AHEAD_IN_PLANE = 16, 1024
"""Columns."""


@inlined
def _under_first_tap(at: Scalars, start: Scalars, strides: Scalars) -> Scalars:
    return start[1] + at[2] * strides[0], start[2] + at[3] * strides[1], start[3] + at[4] * strides[2]


def _tile_adder(gradients: Tile, source: Tile, window: tuple[Taps, Taps], spread: int) -> Any:
    """A function that adds one tile's products to sums of the shape (filter rows, filter columns, lanes).

    The lanes are the tile's channels, or else `spread` neighbouring columns.
    """
    met = [
        [[axis.offsets.index(taps.meets(n, tap)) for tap in range(taps.length)] for n in range(count)]  # type: ignore[arg-type]
        for taps, axis, count in zip(window, source.axes, gradients.shape, strict=False)
    ]
    of_x = positions(source)[np.array(met[0])[:, None, :, None], np.array(met[1])[None, :, None, :]]
    of_dy, (tall, wide) = positions(gradients)[:, :, None, None], gradients.shape[:2]
    in_lanes = (np.moveaxis(a.reshape(tall * wide // spread, spread, *a.shape[2:]), 1, -1) for a in (of_x, of_dy))
    add_products = product_adder(*(a.reshape(*a.shape[:3], -1) for a in in_lanes))
    place, dy_tile, x_tile = placer(gradients), Static(gradients), Static(source)
    is_last = len(gradients.axes) == 3

    @inlined
    def add_tile(sums: Pack, dy: Pointer, x: Pointer, at: Scalars, start: Scalars, scene: Scalars) -> Pack:
        (dy_shape, x_shape), (dy_view, x_view), strides = scene
        depth, row, column = _under_first_tap(at, start, strides)
        if not 0 <= depth < x_shape[2]:
            return sums
        if is_last:
            prefetch_on_cpu(dy_tile, dy, place((at[0], at[1], at[2], at[3], at[4] + _AHEAD), dy_shape, dy_view))
            prefetch_on_cpu(
                x_tile, x, place((at[0], start[0], depth, row, column + _AHEAD * strides[2]), x_shape, x_view)
            )
        values = load(x_tile, x, place((at[0], start[0], depth, row, column), x_shape, x_view))
        return add_products(sums, values, load(dy_tile, dy, place(at, dy_shape, dy_view)))

    return add_tile


def _line_adder(gradients: Tile, window: tuple[Taps, Taps], tap: int) -> Any:
    """A function that adds the products of the taps across a strip, up to this one."""
    is_last, (length, lanes) = len(gradients.axes) == 3, gradients.shape[-2:]
    numbers = np.arange(window[0].length * window[1].length).reshape(window[0].length, -1)
    (across, along), own = (window, numbers[tap]) if is_last else (window[::-1], numbers[:, tap])
    products = [Term(along.meets(n, t) or 0, n, total) for n in range(length) for t, total in enumerate(own)]
    picks = range(lanes) if is_last else range(0, lanes * across.stride, across.stride)
    add_products, shift = strip_adder(products, picks, has_borders=True), across.meets(0, tap)
    add_earlier = _line_adder(gradients, window, tap - 1) if tap else inlined(lambda sums, x, place, factors: sums)

    @inlined
    def add_lines(sums: Pack, x: Pointer, place: Scalars, factors: Pack) -> Pack:
        sums, (start, axes) = add_earlier(sums, x, place, factors), place
        row, height, row_stride = axes[0]
        if not is_last:
            return add_products(sums, x, (start, row, height, row_stride, axes[1][0] + shift, axes[1][1]), factors)
        if 0 <= row + shift < height:
            return add_products(sums, x, (start + (row + shift) * row_stride, *axes[1], *axes[2]), factors)
        return sums

    return add_lines


def _tile_adder_by_strips(gradients: Tile, source: Tile, window: tuple[Taps, Taps], looks_ahead: bool) -> Any:
    """Like `_tile_adder`, for a CPU's tile that is a strip; see `strip_products.py`."""
    is_last, place, dy_tile = len(gradients.axes) == 3, placer(gradients), Static(gradients)
    add_lines = _line_adder(gradients, window, window[0 if is_last else 1].length - 1)
    # The other rows of x are in the cache already, from the strip above.
    count, ahead = min(window[0].advance(gradients.shape[0]), source.shape[0]), _AHEAD if is_last else _AHEAD_IN_PLANE
    new_rows, first_new = Static(source._replace(axes=(Axis(count), *source.axes[1:]))), source.axes[0].offsets[-count]
    vectors = Static(gradients.shape[-2:])

    @inlined
    def add_strip(sums: Pack, dy: Pointer, x: Pointer, at: Scalars, start: Scalars, scene: Scalars) -> Pack:
        (dy_shape, x_shape), (dy_view, x_view), strides = scene
        depth, row, column = _under_first_tap(at, start, strides)
        if not 0 <= depth < x_shape[2]:
            return sums
        if looks_ahead:
            if is_last:
                prefetch_on_cpu(dy_tile, dy, place((at[0], at[1], at[2], at[3], at[4] + ahead), dy_shape, dy_view))
            later = (at[0], start[0], depth, row + first_new, column + ahead * strides[2])
            prefetch_on_cpu(new_rows, x, place(later, x_shape, x_view))
        factors = load(dy_tile, dy, place(at, dy_shape, dy_view))
        # Padding is skipped, but its product with an Inf or a NaN of dy is NaN. This sends those pixel by pixel.
        sums = sums + layer_sum(reshaped(factors, vectors)) * 0.0
        return add_lines(sums, x, place((at[0], start[0], depth, row, column), x_shape, x_view), factors)

    return add_strip


def _streamer(gradients: Tile, window: tuple[Taps, Taps]) -> Any:
    """A function that asks a CPU's cache for dense operands in the order of their memory, a piece with each tile.

    The tiles themselves skip through a part once for each vector of channels, which a CPU does not foresee.
    """
    sizes = gradients.size, gradients.size * window[0].stride * window[1].stride
    of_dy, of_x = (Static(Tile((Axis(-(-size // CACHE_LINE)), Axis()))) for size in sizes)

    @inlined
    def stream(dy: Pointer, x: Pointer, piece: int, lengths: Scalars) -> None:
        lines = ((0, 1, CACHE_LINE), (0, 1))
        prefetch_on_cpu(of_dy, dy, (int(piece * lengths[0]), lines))
        prefetch_on_cpu(of_x, x, (int(piece * lengths[1]), lines))

    return stream


def _one_pixel(gradients: Tile, source: Tile, window: tuple[Taps, Taps]) -> tuple[Tile, Tile]:
    axes = window[0].source(1, are_lanes=False), window[1].source(1, are_lanes=len(source.axes) == 2)
    if len(source.axes) == 2:
        return Tile((Axis(), Axis())), Tile(axes)
    return gradients._replace(axes=(Axis(), Axis(), gradients.axes[2])), source._replace(axes=(*axes, source.axes[2]))


def partial(
    gradients: Tile, source: Tile, window: tuple[Taps, Taps], group: Group, spread: int, takes_turns: bool,
    in_strips: bool, streams: bool,
) -> Any:  # fmt: skip
    """The partial results have the shape (parts, summed channels, depth, rows, columns, filters).

    Members that run side by side take turns, so that they read neighbouring tiles. Otherwise each has a run of them.
    """
    is_last, own, (tall, wide) = len(gradients.axes) == 3, Static(group), gradients.shape[:2]
    lanes, rows, columns = gradients.shape[2] if is_last else 1, window[0].length, window[1].length
    size, step = group.size, group.size if takes_turns else 1
    add_tile = (
        _tile_adder_by_strips(gradients, source, window, looks_ahead=not streams)
        if in_strips
        else _tile_adder(gradients, source, window, spread)
    )
    add_pixel, stream = _tile_adder(*_one_pixel(gradients, source, window), window, 1), _streamer(gradients, window)
    spread_sums = Static(Tile((Axis(rows), Axis(columns), Axis(lanes * spread))))
    result = Static(Tile((Axis(rows), Axis(columns), Axis(lanes)), gradients.chunk if is_last else 1, gradients.ragged))

    @inlined
    def share(
        dy: Pointer, x: Pointer, turns: Scalars, counts: Scalars, k: int, start: Scalars, scene: Scalars, ahead: Scalars
    ) -> Pack:
        spread_out = filled(spread_sums, x, 0.0)
        for turn in range(turns[0], turns[1], step):
            n, depth, band, strip = unravel(turn, counts)
            if streams:
                stream(dy, x, ahead[0] + turn - turns[0], ahead[1])
            spread_out = add_tile(spread_out, dy, x, (n, k, depth, band * tall, strip * wide), start, scene)
        if is_last:  # noqa: SIM108  (Numba drops only the other branch of a statement)
            sums = spread_out
        else:
            sums = lane_sum(spread_out)
        checksum = only(lane_sum(layer_sum(layer_sum(sums))))
        if checksum != checksum:
            # The zeros beyond dy's edge may have met an Inf or a NaN that no window holds. So go pixel by pixel.
            sums, shape = filled(result, x, 0.0), scene[0][0]
            for turn in range(turns[0], turns[1], step):
                n, depth, band, strip = unravel(turn, counts)
                for row in range(band * tall, min(band * tall + tall, shape[3])):
                    for column in range(strip * wide, min(strip * wide + wide, shape[4])):
                        sums = add_pixel(sums, dy, x, (n, k, depth, row, column), start, scene)
        return sums

    def body(
        item: int, dy: Pointer, x: Pointer, partials: Pointer, axes: Scalars, counts: Scalars, tiles: Scalars,
        w_shape: Scalars, per_group: Scalars, slides: Scalars, scene: Scalars, pieces: Scalars,
    ) -> None:  # fmt: skip
        if is_last:
            part, summed, front, top, left, k = unravel(group_number(own, item), axes)
        else:
            part, k, summed, front, top, left = unravel(group_number(own, item), axes)
        (turns, in_all), k, top, left = tiles, k * lanes, top * rows, left * columns
        channel = unravel(k, (per_group,))[0] * w_shape[1] + summed
        (deep, high, across) = slides
        start = (channel, front * deep[0] - deep[1], top * high[0] - high[1], left * across[0] - across[1])
        total = filled(result, x, -0.0)
        first, last = members(own, item)
        for member in range(first, last):
            tile = part * turns * size + member * (1 if takes_turns else turns)
            if tile < in_all:
                own_turns, ahead = (tile, min(tile + turns * step, in_all)), (item * turns + pieces[0], pieces[1:])
                total = total + share(dy, x, own_turns, counts, k, start, scene, ahead)
        total = group_sum(own, item, total)
        if is_leader(own, item) and part * turns * size < in_all:
            filters, channels, depth, height, width = w_shape
            origin = ((part * channels + summed) * depth + front) * height * width * filters
            store(
                result,
                partials,
                (origin, ((top, height, width * filters), (left, width, filters), (k, filters))),
                total,
            )

    return body


def totals(group: Group) -> Any:
    """Sums the partial results in float64, into any view of the filters."""
    own = Static(group)

    def body(item: int, partials: Pointer, dw: Pointer, layout: Scalars, axes: Scalars, view: Scalars) -> None:
        number, writes, (part, stop, step) = share_of(own, item, layout)
        running = no_sum(partials)
        while part < stop:
            running = added(running, read(partials, part * layout[3] + number))
            part += step
        total = group_sum(own, item, running[0])
        if writes:
            write(dw, dot(unravel(number, axes), view), total)

    return body


def totals_in_lanes(filters: Tile) -> Any:
    """A CPU's `totals`, for some neighbouring filters at once."""
    tile, lanes, float64 = Static(filters), filters.size, Static("float64")

    def body(item: int, partials: Pointer, dw: Pointer, sizes: Scalars, axes: Scalars, view: Scalars) -> None:
        (parts, size, count), (tap, run) = sizes, unravel(item, axes[-1:])
        zeros = converted(filled(tile, partials, 0.0), float64)
        running = zeros, zeros
        for part in range(parts):
            running = added(running, load(tile, partials, (part * size + tap * count, ((run * lanes, count),))))
        store(tile, dw, (dot(unravel(tap, axes[:-1]), view), ((run * lanes, count, view[-1]),)), running[0])

    return body
