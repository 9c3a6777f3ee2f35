"""Max pooling's gradient from x with a stride of 1, where a tile would repeat most of its search; see `walks.py`.

Each element then lies in many windows, so it pays to compare integers, for which NaN is no special case.
"""

from typing import Any, NamedTuple

from .images import along
from .keys import key_maker
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.maths import ranks
from .lang.memory import arrived, fetch, load, store
from .lang.packs import Static, inlined, integers
from .lang.reductions import layer_maximum
from .lang.shapes import crop, filled, padded, sent_to_first, stacked, taken, windows
from .lang.tiles import Tile
from .max_pool_search import held_around, offsets_before, own_part
from .pooling import Slides, sliding, tile_places
from .walks import AHEAD, hinter, in_row, of_rows


class _WalkTiles(NamedTuple):
    """The tiles of a walk. A step has the rows of `head` from the one before, and loads those of `band`."""

    image: Tile
    pooled: Tile
    head: Static
    band: Static
    slides: Slides

    def cuts(self) -> list[Static]:
        """For the rows that a step finishes, for those that it leaves to the next, and for new ones below those."""
        rows, overlap, unchanged = self.image.shape[0], self.slides[0].size - 1, ((0, 0),) * (len(self.slides) - 1)
        return [Static((cut, *unchanged)) for cut in ((0, overlap), (rows, 0), (0, rows))]


@inlined
def _to_maxima(gradients: Pack, candidates: Pack, shifts: Any) -> Pack:
    layers = windows(candidates, shifts)
    return sent_to_first(layers == layer_maximum(layers), gradients, shifts)


def _ranker(rows: Static) -> Any:
    """A function that gives the `ranks` of the values at a place. Padding before the array would win a tie."""
    tops, lefts = along(0, rows.value, rows.value.axes[0].offsets), offsets_before(1, rows.value)

    @inlined
    def ranked(values: Pack, place: Scalars) -> Pack:
        return ranks(values, (integers(tops) >= -place[1][0][0]) & (integers(lefts) >= -place[1][1][0]))

    return ranked


def _by_ranks(steps: _WalkTiles) -> tuple[Any, Any]:
    """The functions that begin a walk and take a step. The first maximum wins, so a gradient goes to its row first."""
    rank_head, rank_band, (done, waiting, below) = _ranker(steps.head), _ranker(steps.band), steps.cuts()
    downwards, sideways = sliding(0, steps.slides), sliding(1, steps.slides)
    unfinished, own = of_rows(steps.head.value.shape[0], steps.pooled), own_part(steps.band.value, steps.image)

    @inlined
    def begin(values: Pack, place: Scalars, end: int, dy: Pointer) -> Scalars:
        kept = rank_head(values, place)
        return kept, layer_maximum(windows(kept, sideways)), filled(unfinished, dy, 0.0)

    @inlined
    def step(kept: Scalars, newest: Pack, place: Scalars, end: int, gradients: Pack) -> Any:
        more = rank_band(newest, place)
        values, maxima = stacked(kept[0], more), stacked(kept[1], layer_maximum(windows(more, sideways)))
        sums = _to_maxima(gradients, maxima, downwards) + padded(kept[2], below)
        result = taken(_to_maxima(crop(sums, done), crop(values, done), sideways), own) + 0.0
        return result, (crop(values, waiting), crop(maxima, waiting), crop(sums, waiting))

    return begin, step


def _by_keys(steps: _WalkTiles) -> tuple[Any, Any]:
    """Like `_by_ranks`, for 16 bits; see `keys.py`.

    Keys never tie, so a gradient can go to its column first. That spares the columns beside a strip most of the work.
    """
    keys_of_head, keys_of_band, (done, waiting, below) = key_maker(steps.head), key_maker(steps.band), steps.cuts()
    downwards, sideways = sliding(0, steps.slides), sliding(1, steps.slides)
    rows, overlap = steps.image.shape[0], steps.head.value.shape[0]
    unfinished, (_, *own) = of_rows(overlap, steps.image), own_part(steps.band.value, steps.image).value[0]
    own_sums, own_keys = (Static(((range(count), *own), 0)) for count in (rows, rows + overlap))

    @inlined
    def begin(values: Pack, place: Scalars, end: int, dy: Pointer) -> Scalars:
        return keys_of_head(values, place, end), filled(unfinished, dy, 0.0)

    @inlined
    def step(kept: Scalars, newest: Pack, place: Scalars, end: int, gradients: Pack) -> Any:
        keys = stacked(kept[0], keys_of_band(newest, place, end))
        of_columns = taken(_to_maxima(gradients, layer_maximum(windows(keys, downwards)), sideways), own_sums)
        sums = _to_maxima(of_columns, taken(keys, own_keys), downwards) + padded(kept[1], below)
        return crop(sums, done), (crop(keys, waiting), crop(sums, waiting))

    return begin, step


def walking(image: Tile, pooled: Tile, slides: Slides, looks_ahead: bool, has_16_bits: bool) -> Any:
    """A work-item takes `steps` tiles, after it has warmed up on the windows that reach down into the first."""
    (size, _, before), rows, around = slides[0], image.shape[0], held_around(image, pooled, slides)
    overlap, written, read = size - 1, of_rows(rows, image), of_rows(rows, pooled)
    head, band = of_rows(overlap, around), of_rows(rows, around)
    begin, step = (_by_keys if has_16_bits else _by_ranks)(_WalkTiles(image, pooled, head, band, slides))
    places, hint = tile_places(rows, image.shape[1], image, slides), hinter(rows, image, looks_ahead)

    @inlined
    def fetched(x: Pointer, dy: Pointer, in_image: Scalars, in_pooled: Scalars, row: int) -> tuple[Pack, Pack]:
        return fetch(band, x, in_row(in_image, row + overlap)), fetch(read, dy, in_row(in_pooled, row + before))

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars, steps: int) -> None:
        in_image, in_pooled = places(item, grid[0], grid[1], grid[2])
        position, height, stride = in_image[1][0]
        first = position * steps - before
        top, stop, row = short(max(first, 0)), short(min(first + steps * rows, height)), short(first - overlap)
        strip = (in_image[0] + top * stride, ((0, short(stop - top), stride),) + in_image[1][1:])  # noqa: RUF005
        end = short(stop + rows + overlap)
        kept = begin(load(head, x, in_row(in_image, row)), in_row(in_image, row), end, dy)
        coming = fetched(x, dy, in_image, in_pooled, row)
        while row < stop:
            newest, gradients, ahead = arrived(band, x, coming[0]), arrived(read, dy, coming[1]), short(row + rows)
            coming = fetched(x, dy, in_image, in_pooled, ahead)
            hint(dy, in_row(in_pooled, short(row + before + AHEAD)))
            hint(x, in_row(in_image, short(row + overlap + AHEAD)))
            result, kept = step(kept, newest, in_row(in_image, short(row + overlap)), end, gradients)
            store(written, dx, in_row(strip, short(row - top)), result)
            row = ahead

    return body
