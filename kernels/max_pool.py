"""Max pooling and its gradient. NaN beats everything, the first maximum wins, and padding never does.

Padding reads as -Inf, so it can only tie. That after the array loses ties, and that before it has the position of the
window's first element, which then ties too.
A caller's indices are only ever compared with positions, so no value of theirs can reach outside an array.
"""

import math
from typing import Any

from .images import along
from .lang.groups import group_maximum, group_minimum, is_leader, members
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.memory import SCALAR, load, present, store
from .lang.packs import Static, converted, inlined, integers, maximum, minimum, where
from .lang.reductions import first_layer, lane_maximum, lane_minimum, layer_maximum, layer_minimum, layer_sum
from .lang.shapes import filled, only, taken, windows
from .lang.tiles import Group, Tile
from .pooling import (
    INT32,
    NOWHERE,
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

_INT64, _FLOAT64 = Static("int64"), Static("float64")


@inlined
def is_best(values: Pack, best: Pack) -> Pack:
    return (values == best) | (values != values)


@inlined
def _narrowed(offsets: Pack) -> Pack:
    return where((offsets >= 0) & (offsets < NOWHERE), converted(offsets, INT32), -1)


def _maxima_with_positions(image: Tile, slides: Slides) -> Any:
    """A function of a tile of the image and its place, which gives each window's maximum and where that lies."""
    downwards, sideways = sliding(0, slides), sliding(1, slides)
    rows, columns = (along(axis, image, image.axes[axis].offsets) for axis in (0, 1))

    @inlined
    def find(values: Pack, place: Scalars) -> tuple[Pack, Pack]:
        top, left, width = place[1][0][0], place[1][1][0], place[1][1][1]
        row, column = maximum(integers(rows) + top, 0), maximum(integers(columns) + left, 0)
        layers = windows(values, sideways)
        in_rows = layer_maximum(layers)
        positions = row * width + first_layer(is_best(layers, in_rows), windows(column, sideways))
        layers = windows(in_rows, downwards)
        best = layer_maximum(layers)
        return best, first_layer(is_best(layers, best), windows(positions, downwards))

    return find


def forward(image: Tile, pooled: Tile, slides: Slides, has_indices: bool) -> Any:
    read, written = Static(image._replace(fill=-math.inf)), Static(pooled)
    places, find = tile_places(pooled.shape[0], pooled.shape[1], image, slides), _maxima_with_positions(image, slides)
    downwards, sideways = sliding(0, slides), sliding(1, slides)

    def body(item: int, x: Pointer, y: Pointer, indices: Pointer, grid: Scalars) -> None:
        in_image, in_pooled = places(item, grid)
        values = load(read, x, in_image)
        if has_indices:
            best, positions = find(values, in_image)
            store(written, y, in_pooled, best)
            store(written, indices, in_pooled, positions)
        else:
            store(written, y, in_pooled, layer_maximum(windows(layer_maximum(windows(values, downwards)), sideways)))

    return body


def backward(image: Tile, pooled: Tile, slides: Slides) -> Any:
    """Each element takes the gradient of those of its windows that it won."""
    written, read = Static(image), Static(pooled)
    places = tile_places(image.shape[0] // slides[0].step, image.shape[1] // slides[1].step, image, slides)
    (starts, taps), (labelled_starts, _) = (covering(image, pooled, slides, fill) for fill in (-0.0, -1))
    rows, columns = (along(axis, image, range(image.shape[axis])) for axis in (0, 1))

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars) -> None:
        in_image, in_pooled = places(item, grid)
        gradients, width = load(read, dy, in_pooled), grid[1][1]
        winners = _narrowed(load(read, indices, in_pooled) - (in_image[1][0][0] * width + in_image[1][1][0]))
        has_won = windows(taken(winners, labelled_starts), taps) == integers(rows) * width + integers(columns)
        # A compiler drops the addition of -0, and so all work for the taps that no window has here.
        store(written, dx, in_image, layer_sum(where(has_won, windows(taken(gradients, starts), taps), -0.0)) + 0.0)

    return body


@inlined
def _same(pack: Pack) -> Pack:
    return pack


def _search(shape: Tile, group: Group, is_last: bool, unit_of_starts: int, has_indices: bool, is_labelled: bool) -> Any:
    """A function that stores a part's maximum and where it lies: at its position, or at what `labels` has there."""
    part_of, first_of, period, read, row, result = plane_reader(
        shape._replace(fill=-math.inf), group, is_last, unit_of_starts
    )
    read_labels = plane_reader(shape._replace(fill=NOWHERE), group, is_last, 1).read
    own, nowhere = Static(group), Static([NOWHERE] * shape.shape[1])
    highest, lowest = (_same, _same) if is_last else (lane_maximum, lane_minimum)
    # Keeping a winner for each lane would cost more than joining the lanes of each tile.
    joined = highest if has_indices else _same

    @inlined
    def earliest(values: Pack, best: Pack, positions: Pack) -> Pack:
        return lowest(layer_minimum(where(is_best(values, best), positions, NOWHERE)))

    @inlined
    def search(item: int, x: Pointer, labels: Pointer, y: Pointer, indices: Pointer, grid: Scalars) -> None:
        part, (member, stop) = part_of(item, grid), members(own, item)
        best, winners = joined(filled(row, x, -math.inf)), lowest(integers(nowhere))
        while member < stop:
            position = first_of(part, member)
            while position < part[1]:
                values, offsets, first = read(x, part, position, grid)
                newest = joined(layer_maximum(values))
                better = maximum(best, newest)
                if has_indices:
                    if is_labelled:
                        found = earliest(values, newest, converted(read_labels(labels, part, position, grid)[0], INT32))
                    else:
                        found = maximum(earliest(values, newest, offsets) + first, 0)
                    winners = where(is_best(best, better), winners, NOWHERE)
                    winners = minimum(winners, where(is_best(newest, better), found, NOWHERE))
                best, position = better, position + period
            member += 1
        overall = group_maximum(own, item, highest(best))
        if has_indices:
            winner = group_minimum(own, item, lowest(where(is_best(best, overall), winners, NOWHERE)))
            if is_leader(own, item):
                store(result, indices, part[3], winner)
        if is_leader(own, item):
            store(result, y, part[3], overall)

    return search


def whole_planes(shape: Tile, group: Group, is_last: bool, unit_of_starts: int, has_indices: bool) -> Any:
    search = _search(shape, group, is_last, unit_of_starts, has_indices, is_labelled=False)

    def body(item: int, x: Pointer, y: Pointer, indices: Pointer, grid: Scalars) -> None:
        search(item, x, indices, y, indices, grid)

    return body


def best_parts(shape: Tile, group: Group, is_last: bool, unit_of_starts: int, has_indices: bool) -> Any:
    """Takes the maxima and indices that `whole_planes` has found in the parts of each plane."""
    search = _search(shape, group, is_last, unit_of_starts, has_indices, is_labelled=True)

    def body(item: int, x: Pointer, labels: Pointer, y: Pointer, indices: Pointer, grid: Scalars) -> None:
        search(item, x, labels, y, indices, grid)

    return body


def whole_planes_backward(shape: Tile, is_last: bool) -> Any:
    of_planes, _, scattered, write = plane_writer(shape, is_last)

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars) -> None:
        gradients, winners = of_planes(dy, item, grid), of_planes(indices, item, grid)
        write(dx, item, grid, scattered(gradients, winners, item, grid))

    return body


def small_planes_backward() -> Any:
    """From x, with a plane for each work-item. Only local memory is quick at such scattered accesses."""
    one, start = Static(SCALAR), Static([0])

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, plane: int) -> None:
        gradient, zero = load(one, dy, (item, ((0, 1),))), filled(one, dx, 0.0)
        best, winner, first = filled(one, x, -math.inf), integers(start), short(item * plane)
        for position in range(plane):
            value = load(one, x, (first, ((position, plane),)))
            better = maximum(best, value)
            best, winner = better, where(is_best(best, better), winner, position)
            store(one, dx, (first, ((position, plane),)), zero)
        store(one, dx, (first, ((only(winner), plane),)), gradient + 0.0)

    return body


def looping(shape: Tile, is_last: bool) -> Any:
    tile, find, nothing = Static(shape), coordinates(shape.size, is_last), Static([-1] * shape.size)

    def body(item: int, x: Pointer, y: Pointer, indices: Pointer, grid: Scalars) -> None:
        counts, channels, (of_x, of_y, of_indices), (deep, high, wide) = grid
        at = find(item, counts)
        front, depths = taps_between(at[2], deep, 0, deep[0])
        top, rows = taps_between(at[3], high, 0, high[0])
        left, columns = taps_between(at[4], wide, 0, wide[0])
        best, winners = filled(tile, x, -math.inf), converted(integers(nothing), _INT64)
        for i in range(depths):
            for j in range(rows):
                for k in range(columns):
                    depth, row, column = front + i * deep[5][0], top + j * high[5][0], left + k * wide[5][0]
                    values = load(tile, x, place_of((at[0], at[1], depth, row, column), of_x, channels))
                    wins = (values > best) | ((values != values) & (best == best)) | (winners < 0)
                    best = where(wins, values, best)
                    winners = where(wins, (depth * high[0] + row) * wide[0] + column, winners)
        store(tile, y, place_of(at, of_y, channels), best)
        if present(indices):
            store(tile, indices, place_of(at, of_indices, channels), winners)

    return body


def looping_backward(shape: Tile, is_last: bool) -> Any:
    """It needs the indices."""
    tile, find = Static(shape), coordinates(shape.size, is_last)

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars) -> None:
        counts, channels, (of_dy, _, of_indices, of_dx), (deep, high, wide) = grid
        at = find(item, counts)
        (front, back), (top, bottom) = windows_around(at[2], deep), windows_around(at[3], high)
        left, right = windows_around(at[4], wide)
        own, total = (at[2] * high[0] + at[3]) * wide[0] + at[4], converted(filled(tile, dy, 0.0), _FLOAT64)
        for i in range(front, back):
            for j in range(top, bottom):
                for k in range(left, right):
                    if has_tap(i, at[2], deep) and has_tap(j, at[3], high) and has_tap(k, at[4], wide):
                        window = (at[0], at[1], i, j, k)
                        has_won = load(tile, indices, place_of(window, of_indices, channels)) == own
                        gradients = converted(load(tile, dy, place_of(window, of_dy, channels)), _FLOAT64)
                        total = total + where(has_won, gradients, 0.0)
        store(tile, dx, place_of(at, of_dx, channels), total)

    return body
