"""Max pooling's gradient from x, which has to find the maxima again.

A window's maximum is that of its rows' maxima, so its gradient goes first to a row and then to a column.
"""

import math
from typing import Any

from .images import along
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.maths import ranks
from .lang.memory import arrived, fetch, load, store
from .lang.packs import Static, inlined, integers
from .lang.reductions import layer_maximum
from .lang.shapes import crop, filled, padded, sent_to_first, stacked, taken, windows
from .lang.tiles import Tile
from .max_pool import is_best
from .pooling import NOWHERE, Slides, sliding, tile_places
from .walks import AHEAD, hinter, in_row, of_rows


def _around(image: Tile, pooled: Tile, slides: Slides) -> Tile:
    """All that the windows over a tile of the image hold."""
    held = tuple(slide.elements_of(axis) for slide, axis in zip(slides, pooled.axes, strict=True))
    return image._replace(axes=held, fill=-math.inf)


def _own_part(around: Tile, image: Tile) -> Static:
    """For `taken`. An element between two windows may lie in none."""
    numbers = ({offset: number for number, offset in enumerate(axis.offsets)} for axis in around.axes)
    return Static(([list(map(found.get, axis.offsets)) for found, axis in zip(numbers, image.axes, strict=True)], 0.0))


def _offsets_before(axis: int, tile: Tile) -> Static:
    """Only what lies before a tile can be padding that comes first. A compiler drops the other comparisons."""
    return along(axis, tile, (offset if offset < 0 else NOWHERE for offset in tile.axes[axis].offsets))


def _gradient_along(axis: int, around: Tile, slides: Slides) -> Any:
    """A function that gives the gradient of a maximum along one axis alone, for the values of a tile `around`."""
    offsets, shifts = _offsets_before(axis, around), sliding(axis, slides)

    @inlined
    def gradient(gradients: Pack, values: Pack, position: int) -> Pack:
        layers, is_inside = windows(values, shifts), integers(offsets) >= -position
        may_win = is_best(layers, layer_maximum(layers)) & windows(is_inside, shifts)
        return sent_to_first(may_win, gradients, shifts)

    return gradient


def tiled(image: Tile, pooled: Tile, slides: Slides) -> Any:
    around = _around(image, pooled, slides)
    written, read, wide, own = Static(image), Static(pooled), Static(around), _own_part(around, image)
    places = tile_places(image.shape[0] // slides[0].step, image.shape[1] // slides[1].step, image, slides)
    sideways, (to_rows, to_columns) = sliding(1, slides), (_gradient_along(axis, around, slides) for axis in (0, 1))

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars) -> None:
        in_image, in_pooled = places(item, grid[0], grid[1], grid[2])
        gradients, values = load(read, dy, in_pooled), load(wide, x, in_image)
        sums = to_rows(gradients, layer_maximum(windows(values, sideways)), in_image[1][0][0])
        store(written, dx, in_image, taken(to_columns(sums, values, in_image[1][1][0]), own) + 0.0)

    return body


def _ranker(rows: Static) -> Any:
    """A function that gives the `ranks` of the values at a place. Padding before the array would win a tie."""
    tops, lefts = along(0, rows.value, rows.value.axes[0].offsets), _offsets_before(1, rows.value)

    @inlined
    def ranked(values: Pack, place: Scalars) -> Pack:
        return ranks(values, (integers(tops) >= -place[1][0][0]) & (integers(lefts) >= -place[1][1][0]))

    return ranked


@inlined
def _to_maxima(gradients: Pack, candidates: Pack, shifts: Any) -> Pack:
    layers = windows(candidates, shifts)
    return sent_to_first(layers == layer_maximum(layers), gradients, shifts)


def walking(image: Tile, pooled: Tile, slides: Slides, looks_ahead: bool) -> Any:
    """For a stride of 1, where a tile would repeat most of its search. It takes `steps` tiles; see `walks.py`.

    Each element then lies in many windows, so it pays to compare `ranks`, for which NaN is no special case.
    """
    (size, _, before), rows, unchanged = slides[0], image.shape[0], ((0, 0),) * (len(slides) - 1)
    overlap, around = size - 1, _around(image, pooled, slides)
    head, band = (of_rows(count, around) for count in (overlap, rows))
    rank_head, rank_band = _ranker(head), _ranker(band)
    written, read, unfinished = of_rows(rows, image), of_rows(rows, pooled), of_rows(overlap, pooled)
    places, own = tile_places(rows, image.shape[1], image, slides), _own_part(band.value, image)
    downwards, sideways, hint = sliding(0, slides), sliding(1, slides), hinter(rows, image, looks_ahead)
    done, waiting, below = (Static((cut, *unchanged)) for cut in ((0, overlap), (rows, 0), (0, rows)))
    assert overlap <= rows  # so that one step warms it up

    @inlined
    def fetched(x: Pointer, dy: Pointer, in_image: Scalars, in_pooled: Scalars, row: int) -> tuple[Pack, Pack]:
        return fetch(band, x, in_row(in_image, row + overlap)), fetch(read, dy, in_row(in_pooled, row + before))

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars, steps: int) -> None:
        in_image, in_pooled = places(item, grid[0], grid[1], grid[2])
        position, height, stride = in_image[1][0]
        first = position * steps - before
        top, stop, row = short(max(first, 0)), short(min(first + steps * rows, height)), short(first - rows)
        strip = (in_image[0] + top * stride, ((0, short(stop - top), stride),) + in_image[1][1:])  # noqa: RUF005
        kept = rank_head(load(head, x, in_row(in_image, row)), in_row(in_image, row))
        kept_maxima, kept_sums = layer_maximum(windows(kept, sideways)), filled(unfinished, dy, 0.0)
        coming = fetched(x, dy, in_image, in_pooled, row)
        while row < stop:
            newest, gradients, ahead = arrived(band, x, coming[0]), arrived(read, dy, coming[1]), short(row + rows)
            coming = fetched(x, dy, in_image, in_pooled, ahead)
            hint(dy, in_row(in_pooled, row + before + AHEAD))
            hint(x, in_row(in_image, row + overlap + AHEAD))
            more = rank_band(newest, in_row(in_image, row + overlap))
            values, maxima = stacked(kept, more), stacked(kept_maxima, layer_maximum(windows(more, sideways)))
            sums = _to_maxima(gradients, maxima, downwards) + padded(kept_sums, below)
            result = _to_maxima(crop(sums, done), crop(values, done), sideways)
            store(written, dx, in_row(strip, row - top), taken(result, own) + 0.0)
            kept, kept_maxima, kept_sums = crop(values, waiting), crop(maxima, waiting), crop(sums, waiting)
            row = ahead

    return body
