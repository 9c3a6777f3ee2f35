"""Max pooling's gradient from x in float32 with a stride of 1, where a tile would repeat most of its search.

A work-item walks down a strip; see `walks.py`. Each element lies in many windows, so it pays to compare integers,
for which NaN is no special case.
"""

from typing import Any

from .images import along
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.maths import ranks
from .lang.memory import arrived, fetch, load, store
from .lang.packs import Static, inlined, integers
from .lang.reductions import layer_maximum
from .lang.shapes import crop, filled, stacked, taken, windows
from .lang.tiles import Tile
from .max_pool_search import held_around, offsets_before, own_part, to_maxima
from .pooling import Slides, sliding, tile_places
from .walks import AHEAD, hinter, in_row, of_rows


def _ranker(rows: Static) -> Any:
    """A function that gives the `ranks` of the values at a place. Padding before the array would win a tie."""
    tops, lefts = along(0, rows.value, rows.value.axes[0].offsets), offsets_before(1, rows.value)

    @inlined
    def ranked(values: Pack, place: Scalars) -> Pack:
        return ranks(values, (integers(tops) >= -place[1][0][0]) & (integers(lefts) >= -place[1][1][0]))

    return ranked


def _stepper(image: Tile, pooled: Tile, head: Static, band: Static, slides: Slides) -> tuple[Any, Any]:
    """The functions that begin a walk and take a step. The first maximum wins, so a gradient goes to its row first.

    A step has the rows of `head` from the one before, and loads those of `band`.
    """
    rows, overlap, unchanged = image.shape[0], slides[0].size - 1, ((0, 0),) * (len(slides) - 1)
    done, waiting = (Static((cut, *unchanged)) for cut in ((0, overlap), (rows, 0)))
    rank_head, rank_band, downwards, sideways = _ranker(head), _ranker(band), sliding(0, slides), sliding(1, slides)
    unfinished, own = of_rows(overlap, pooled), own_part(band.value, image)

    @inlined
    def begin(values: Pack, place: Scalars, dy: Pointer) -> Scalars:
        kept = rank_head(values, place)
        return kept, layer_maximum(windows(kept, sideways)), filled(unfinished, dy, 0.0)

    @inlined
    def step(kept: Scalars, newest: Pack, place: Scalars, gradients: Pack) -> Any:
        more = rank_band(newest, place)
        values, maxima = stacked(kept[0], more), stacked(kept[1], layer_maximum(windows(more, sideways)))
        sums = to_maxima(gradients, maxima, downwards, kept[2])
        result = taken(to_maxima(crop(sums, done), crop(values, done), sideways, None), own)
        return result, (crop(values, waiting), crop(maxima, waiting), crop(sums, waiting))

    return begin, step


def walking(image: Tile, pooled: Tile, slides: Slides, looks_ahead: bool) -> Any:
    """A work-item takes `steps` tiles, after it has warmed up on the windows that reach down into the first."""
    (size, _, before), rows, around = slides[0], image.shape[0], held_around(image, pooled, slides)
    overlap, written, read = size - 1, of_rows(rows, image), of_rows(rows, pooled)
    head, band = of_rows(overlap, around), of_rows(rows, around)
    begin, step = _stepper(image, pooled, head, band, slides)
    places, hint = tile_places(rows, image.shape[1], image, slides), hinter(rows, image, looks_ahead)

    @inlined
    def fetched(x: Pointer, dy: Pointer, in_image: Scalars, in_pooled: Scalars, row: int) -> tuple[Pack, Pack]:
        return fetch(band, x, in_row(in_image, row + overlap)), fetch(read, dy, in_row(in_pooled, row + before))

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars, steps: int) -> None:
        in_image, in_pooled = places(item, grid)
        position, height, stride = in_image[1][0]
        first = position * steps - before
        top, stop, row = short(max(first, 0)), short(min(first + steps * rows, height)), short(first - overlap)
        strip = (in_image[0] + top * stride, ((0, short(stop - top), stride),) + in_image[1][1:])  # noqa: RUF005
        kept = begin(load(head, x, in_row(in_image, row)), in_row(in_image, row), dy)
        coming = fetched(x, dy, in_image, in_pooled, row)
        while row < stop:
            newest, gradients, ahead = arrived(band, x, coming[0]), arrived(read, dy, coming[1]), short(row + rows)
            coming = fetched(x, dy, in_image, in_pooled, ahead)
            hint(dy, in_row(in_pooled, short(row + before + AHEAD)))
            hint(x, in_row(in_image, short(row + overlap + AHEAD)))
            result, kept = step(kept, newest, in_row(in_image, short(row + overlap)), gradients)
            store(written, dx, in_row(strip, short(row - top)), result)
            row = ahead

    return body
