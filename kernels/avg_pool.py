"""Average pooling and its gradient."""

from typing import Any

from .images import along
from .lang.groups import group_sum, is_leader, members
from .lang.hints import Pack, Pointer, Scalars
from .lang.maths import reciprocal
from .lang.memory import load, store
from .lang.packs import Static, inlined, integers, like, maximum, minimum
from .lang.reductions import lane_sum, layer_sum
from .lang.shapes import filled, taken, windows
from .lang.tiles import Group, Tile
from .pooling import (
    Slides,
    coordinates,
    covering,
    has_tap,
    place_of,
    plane_reader,
    plane_writer,
    sliding,
    taps_between,
    tile_places,
    windows_around,
)
from .sums import added


@inlined
def _counted(starts: Pack, size: int, limits: Scalars) -> Pack:
    """At least 1, even for the windows that a tile has beyond the array."""
    return maximum(minimum(starts + size, limits[1]) - maximum(starts, limits[0]), 1)


def _divider(pooled: Tile, slides: Slides, is_uneven: bool) -> Any:
    """A function that divides a tile of windows by the number of taps that each counts."""
    height, width = slides[0].size, slides[1].size
    tops, lefts = (
        along(axis, pooled, (n * slides[axis].step - slides[axis].before for n in pooled.axes[axis].offsets))
        for axis in (0, 1)
    )

    @inlined
    def divided(sums: Pack, in_image: Scalars, limits: Scalars) -> Pack:
        if not is_uneven:
            return sums * (1 / (height * width))
        rows = _counted(integers(tops) + in_image[1][0][0], height, limits[0])
        columns = _counted(integers(lefts) + in_image[1][1][0], width, limits[1])
        return sums * reciprocal(like(rows, sums)) * reciprocal(like(columns, sums))

    return divided


def forward(image: Tile, pooled: Tile, slides: Slides, is_uneven: bool) -> Any:
    read, written, downwards, sideways = Static(image), Static(pooled), sliding(0, slides), sliding(1, slides)
    places, divided = tile_places(pooled.shape[0], pooled.shape[1], image, slides), _divider(pooled, slides, is_uneven)

    def body(item: int, x: Pointer, y: Pointer, grid: Scalars) -> None:
        in_image, in_pooled = places(item, grid)
        sums = layer_sum(windows(layer_sum(windows(load(read, x, in_image), downwards)), sideways))
        store(written, y, in_pooled, divided(sums, in_image, grid[3]))

    return body


def backward(image: Tile, pooled: Tile, slides: Slides, is_uneven: bool) -> Any:
    """Each element sums the shares of its windows. Where a tap has no window it adds -0, which a compiler drops."""
    written, read, (starts, _) = Static(image), Static(pooled), covering(image, pooled, slides, -0.0)
    places = tile_places(image.shape[0] // slides[0].step, image.shape[1] // slides[1].step, image, slides)
    divided, each_element = _divider(pooled, slides, is_uneven), tuple(slide._replace(step=1) for slide in slides)
    downwards, sideways = sliding(0, each_element), sliding(1, each_element)
    factor = 1.0 if is_uneven else 1 / (slides[0].size * slides[1].size)

    def body(item: int, dy: Pointer, dx: Pointer, grid: Scalars) -> None:
        in_image, in_pooled = places(item, grid)
        shares = load(read, dy, in_pooled)
        if is_uneven:
            shares = divided(shares, in_image, grid[3])
        sums = layer_sum(windows(layer_sum(windows(taken(shares, starts), downwards)), sideways))
        store(written, dx, in_image, sums * factor + 0.0)

    return body


@inlined
def _same(pack: Pack) -> Pack:
    return pack


def whole_planes(shape: Tile, group: Group, is_last: bool, unit_of_starts: int, _: bool) -> Any:
    """A plane in several parts gives each part's share of the mean."""
    part_of, first_of, period, read, row, result = plane_reader(shape, group, is_last, unit_of_starts)
    own, summed = Static(group), _same if is_last else lane_sum

    def body(item: int, x: Pointer, y: Pointer, grid: Scalars, scale: float) -> None:
        part, (member, stop) = part_of(item, grid), members(own, item)
        zeros = summed(filled(row, x, 0.0))
        running = zeros, zeros
        while member < stop:
            position = first_of(part, member)
            while position < part[1]:
                running = added(running, summed(layer_sum(read(x, part, position, grid)[0])))
                position += period
            member += 1
        total = group_sum(own, item, running[0])
        if is_leader(own, item):
            store(result, y, part[3], total * scale)

    return body


def whole_planes_backward(shape: Tile, is_last: bool) -> Any:
    of_planes, spread, _, write = plane_writer(shape, is_last)

    def body(item: int, dy: Pointer, dx: Pointer, grid: Scalars, scale: float) -> None:
        write(dx, item, grid, spread(of_planes(dy, item, grid) * scale, item, grid))

    return body


@inlined
def _taps_counted(window: int, axis: Scalars) -> float:
    return float(taps_between(window, axis, axis[7], axis[8])[1])


def looping(shape: Tile, is_last: bool) -> Any:
    tile, find = Static(shape), coordinates(shape.size, is_last)

    def body(item: int, x: Pointer, y: Pointer, grid: Scalars) -> None:
        counts, channels, (of_x, of_y), (deep, high, wide) = grid
        at = find(item, counts)
        front, depths = taps_between(at[2], deep, 0, deep[0])
        top, rows = taps_between(at[3], high, 0, high[0])
        left, columns = taps_between(at[4], wide, 0, wide[0])
        running = filled(tile, x, 0.0), filled(tile, x, 0.0)
        for i in range(depths):
            for j in range(rows):
                for k in range(columns):
                    tap = (at[0], at[1], front + i * deep[5][0], top + j * high[5][0], left + k * wide[5][0])
                    running = added(running, load(tile, x, place_of(tap, of_x, channels)))
        count = _taps_counted(at[2], deep) * _taps_counted(at[3], high) * _taps_counted(at[4], wide)
        store(tile, y, place_of(at, of_y, channels), running[0] * (1 / count))

    return body


def looping_backward(shape: Tile, is_last: bool) -> Any:
    tile, find = Static(shape), coordinates(shape.size, is_last)

    def body(item: int, dy: Pointer, dx: Pointer, grid: Scalars) -> None:
        counts, channels, (of_dy, of_dx), (deep, high, wide) = grid
        at = find(item, counts)
        (front, back), (top, bottom) = windows_around(at[2], deep), windows_around(at[3], high)
        left, right = windows_around(at[4], wide)
        running = filled(tile, dy, 0.0), filled(tile, dy, 0.0)
        for i in range(front, back):
            for j in range(top, bottom):
                for k in range(left, right):
                    if has_tap(i, at[2], deep) and has_tap(j, at[3], high) and has_tap(k, at[4], wide):
                        gradients = load(tile, dy, place_of((at[0], at[1], i, j, k), of_dy, channels))
                        count = _taps_counted(i, deep) * _taps_counted(j, high) * _taps_counted(k, wide)
                        running = added(running, gradients * (1 / count))
        store(tile, dx, place_of(at, of_dx, channels), running[0])

    return body
