"""Max pooling's gradient from x in 16 bits, for windows that overlap. A work-item walks down a strip; see `walks.py`.

A *key* is an integer with an element's value in its high bits, and its row in the low ones. The first column with a
window's highest key holds its first maximum, and within a column no keys tie. So a gradient goes to its column and
then to its row, and NaN and padding need no tests of their own.
"""

from typing import Any, NamedTuple

from numba.extending import intrinsic

from .images import along
from .lang.hardware import I32, splat
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short
from .lang.memory import arrived, fetch, load, store
from .lang.packs import Pack as PackType
from .lang.packs import Static, Typed, inlined, integers, minimum, where
from .lang.reductions import layer_maximum
from .lang.shapes import crop, filled, padded, stacked, taken, windows
from .lang.tiles import Axis, Tile
from .lang.vectors import Vector
from .max_pool_search import held_around, offsets_before, own_part, to_maxima
from .pooling import Slides, sliding, tile_places
from .walks import hinter, in_row, of_rows

_ROWS = 1 << 13
"""float16 leaves so many free in the bits of a float32. A strip has fewer."""
_AHEAD = 2
"""The steps between what is fetched and what the cache is asked for."""
_INFINITY, _LOWEST = 0x7F800000, -(1 << 31)


def _signed_size(row: Vector) -> Vector:
    bits = row.like(row.builder.bitcast(row.value, splat(I32, row.lanes, 0).type))
    return bits.like(row.builder.xor(bits.unless(bits < 0, -bits).value, (bits & bits.like(_LOWEST)).value))


@intrinsic
def _signed_sizes(typing_context: Any, pack: Any) -> Typed:
    """The bits of each float without its sign, negated if it has one. Both zeros give 0."""
    result = PackType("int32", pack.shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return result.assemble(builder, list(map(_signed_size, pack.unpack(builder, arguments[0]).flat)))

    return result(pack), codegen


def _key_maker(rows: Static, *, may_lie_above: bool) -> Any:
    """A function that gives the keys of the values at a place. Rows count down to `end`.

    Padding after the array loses ties like any later element, and that before it gets the lowest key.
    """
    tops, lefts = along(0, rows.value, rows.value.axes[0].offsets), offsets_before(1, rows.value)

    @inlined
    def keys(values: Pack, place: Scalars, end: int) -> Pack:
        row = integers(tops) + place[1][0][0]
        # With -Inf among the lowest integers, a negative NaN wraps round. So every NaN lies beyond +Inf.
        of_zero = end - row + (_LOWEST + _INFINITY)
        highest = of_zero + (_INFINITY + _ROWS)
        if may_lie_above:
            highest = where(row >= 0, highest, _LOWEST)
        return minimum(_signed_sizes(values) + of_zero, where(integers(lefts) >= -place[1][1][0], highest, _LOWEST))

    return keys


@inlined
def _at_row(place: Scalars, row: int) -> Any:
    return in_row(place, short(row))


def _stepper(image: Tile, pooled: Tile, slides: Slides) -> Any:
    """A function that gives a row of windows' gradients to their rows of keys.

    It returns the finished rows, and the keys and sums of those that the next windows share.
    """
    (size, stride, _), unchanged = slides[0], ((0, 0),) * (len(slides) - 1)
    downwards, sideways = sliding(0, slides), sliding(1, slides)
    _, *own = own_part(held_around(image, pooled, slides), image).value[0]
    own_row, own_rows = (Static(((range(count), *own), 0)) for count in (1, size))
    done, shared = (Static((cut, *unchanged)) for cut in ((0, size - stride), (stride, 0)))

    @inlined
    def step(keys: Pack, gradients: Pack, earlier: Pack) -> Any:
        of_columns = taken(to_maxima(gradients, layer_maximum(windows(keys, downwards)), sideways, None), own_row)
        sums = to_maxima(of_columns, taken(keys, own_rows), downwards, earlier)
        return crop(sums, done), crop(keys, shared), crop(sums, shared)

    return step


class _Reader(NamedTuple):
    """For the new rows of x that a row of windows holds, and for its gradients."""

    fetch: Any
    """`(x, dy, places, window)`"""
    arrived: Any
    """`(x, dy, fetched, places, window, end)` gives their keys, and the gradients."""
    hint: Any
    """`(x, dy, places, window)`"""


def _reader(image: Tile, pooled: Tile, slides: Slides, looks_ahead: bool) -> _Reader:
    (size, stride, before), around = slides[0], held_around(image, pooled, slides)
    band, read = (Static(t._replace(axes=(Axis(n, inside=1), *t.axes[1:]))) for t, n in ((around, stride), (pooled, 1)))
    first_new, keys_of_band = size - stride - before, _key_maker(band, may_lie_above=False)
    hint_image, hint_pooled = hinter(stride, image, looks_ahead), hinter(1, pooled, looks_ahead)

    @inlined
    def fetch_both(x: Pointer, dy: Pointer, places: Scalars, window: int) -> tuple[Pack, Pack]:
        # Below the array it repeats the last row, which then loses every tie.
        row = min(short(window * stride + first_new), short(places[0][1][0][1] - 1))
        return fetch(band, x, in_row(places[0], row)), fetch(read, dy, in_row(places[1], window))

    @inlined
    def both_arrived(x: Pointer, dy: Pointer, fetched: Scalars, places: Scalars, window: int, end: int) -> Any:
        values, gradients = arrived(band, x, fetched[0]), arrived(read, dy, fetched[1])
        return keys_of_band(values, _at_row(places[0], window * stride + first_new), end), gradients

    @inlined
    def hint(x: Pointer, dy: Pointer, places: Scalars, window: int) -> None:
        hint_pooled(dy, _at_row(places[1], window))
        hint_image(x, _at_row(places[0], window * stride + first_new))

    return _Reader(fetch_both, both_arrived, hint)


def walking(image: Tile, pooled: Tile, slides: Slides, is_buffered: bool, looks_ahead: bool) -> Any:
    """A work-item takes `steps` rows of windows, after it has warmed up on those that reach down into the first.

    Each row of windows must share some rows with the next, and the padding above may be at most that high.
    """
    (size, stride, before), step = slides[0], _stepper(image, pooled, slides)
    overlap, warm_up = size - stride, (size - 1) // stride
    written, unfinished, rest = (of_rows(count, image) for count in (stride, overlap, size - 1))
    head = of_rows(overlap, held_around(image, pooled, slides))
    keys_of_head = _key_maker(head, may_lie_above=True)
    fetch_rows, rows_arrived, hint = _reader(image, pooled, slides, looks_ahead)
    both_places = tile_places(1, image.shape[1] // slides[1].step, image, slides)
    in_threes = is_buffered and overlap == 2  # three steps bring each row back to its registers, with no moves
    in_no_window = Static(((0, stride - 1), *((0, 0),) * (len(slides) - 1)))

    @inlined
    def advance(state: Scalars, dy: Pointer, x: Pointer, dx: Pointer, strip: Scalars) -> Any:
        (window, keys, sums, coming), (places, in_strip, top, last, end) = state, strip
        # Local memory answers too soon for an early fetch to be worth its registers.
        now, following = fetch_rows(x, dy, places, window) if is_buffered else coming, short(window + 1)
        coming = coming if is_buffered else fetch_rows(x, dy, places, min(following, last))
        hint(x, dy, places, following + _AHEAD)
        more, gradients = rows_arrived(x, dy, now, places, window, end)
        finished, kept_keys, kept_sums = step(stacked(keys, more), gradients, sums)
        store(written, dx, _at_row(in_strip, window * stride - before - top), finished)
        return following, kept_keys, kept_sums, coming

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars, steps: int) -> None:
        in_image, in_pooled = places = both_places(item, grid)
        (_, height, pitch), (number, windows_down, _) = in_image[1][0], in_pooled[1][0]
        first = short(number * steps)
        top = max(short(first * stride - before), short(0))
        stop = min(short((first + steps) * stride - before), short(height))
        in_strip = (in_image[0] + top * pitch, ((0, short(stop - top), pitch),) + in_image[1][1:])  # noqa: RUF005
        window, last = max(short(first - warm_up), short(0)), short(min(short(first + steps), short(windows_down)) - 1)
        of_head, end = _at_row(in_image, window * stride - before), short(stop + size + stride)
        keys, strip = keys_of_head(load(head, x, of_head), of_head, end), (places, in_strip, top, last, end)
        state = window, keys, filled(unfinished, dy, 0.0), fetch_rows(x, dy, places, window)
        while state[0] <= last:
            state = advance(state, dy, x, dx, strip)
            if in_threes:
                if state[0] > last:
                    break
                state = advance(state, dy, x, dx, strip)
                if state[0] > last:
                    break
                state = advance(state, dy, x, dx, strip)
        store(rest, dx, _at_row(in_strip, state[0] * stride - before - top), padded(state[2], in_no_window) + 0.0)

    return body
