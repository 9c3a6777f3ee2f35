"""LRN across 16-bit planes of odd size, where every other plane starts in the middle of a 32-bit word.

A work-item has three neighbouring pixels, and moves the two that make a word with one access. Those are the last two
in even planes, and the first two in odd ones. At a plane's end such a word reaches into the neighbouring plane,
and what comes of that half is never stored.
"""

from typing import Any

from .damping import damping
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import short, unravel
from .lang.memory import load, store
from .lang.packs import Static, inlined
from .lang.shapes import crop, stacked, taken, window_sums
from .lang.tiles import Axis, Tile


def _every_other(planes: int, pixels: Axis, *, are_inside: bool) -> Static:
    alike = Axis(planes // 2, gap=2, may_start_outside=True, is_whole=are_inside)
    return Static(Tile((alike, pixels), pixels.elements))


@inlined
def _place(image: Scalars, channel: int, pixel: int) -> Scalars:
    """The planes from a channel on. Those of a halo above the first channel are all outside."""
    start, channels, plane = image
    extent = short(channels - channel if channel >= 0 else 0)
    return short(start + channel * plane), ((short(0), extent, plane), (short(pixel), plane))


@inlined
def _any_place(image: Scalars, channel: int, pixel: int) -> Scalars:
    """It needs more tests, but the planes may begin outside and end inside."""
    start, channels, plane = image
    return start, ((short(channel), channels, plane), (short(pixel), plane))


def _reader(planes: int, place: Any, *, are_inside: bool) -> Any:
    """A function that loads the three pixels of so many planes, from an even one on."""
    evens, odds = (_every_other(planes, pixels, are_inside=are_inside) for pixels in (Axis(2, 1, 0), Axis(2, 0, 1)))
    in_turn = Static((([n // 2 + n % 2 * planes // 2 for n in range(planes)], range(3)), 0.0))

    @inlined
    def read(x: Pointer, image: Scalars, top: int, middle: int) -> Pack:
        both = stacked(load(evens, x, place(image, top, middle)), load(odds, x, place(image, top + 1, middle - 1)))
        return taken(both, in_turn)

    return read


def _band(rows: int, reach: tuple[int, int], is_three_quarters: bool, *, is_inside: bool) -> Any:
    """A function that does the planes from an even one on."""
    halo, damped = max(*reach, 1) + max(*reach, 1) % 2, damping(is_three_quarters)
    place = _place if is_inside else _any_place
    read_own, read_halo = _reader(rows, place, are_inside=is_inside), _reader(halo, place, are_inside=False)
    window, unused = Static((reach, (0, 0))), Static(((halo - reach[0], halo - reach[1]), (0, 0)))
    words, halves = (_every_other(rows, Axis(pixels), are_inside=is_inside) for pixels in (2, 1))
    even_words, odd_words = (Static(((range(n, rows, 2), (1 - n, 2 - n)), 0.0)) for n in (0, 1))
    first, second = (Static(((range(rows // 2), [n]), 0.0)) for n in (0, 1))

    @inlined
    def normalise(x: Pointer, y: Pointer, image: Scalars, top: int, middle: int, p: Scalars) -> None:
        (alpha, beta, k), plane = p, image[2]
        above, own = read_halo(x, image, top - halo, middle), read_own(x, image, top, middle)
        values = crop(stacked(stacked(above, own), read_halo(x, image, top + rows, middle)), unused)
        scales = window_sums(values * values, window) * alpha + k
        # Finishing one kind of plane before the other spares a tenth of the registers.
        results = damped(taken(own, even_words), taken(scales, even_words), beta)
        if middle < short(plane - 1):
            store(words, y, place(image, top, middle), results)
        else:
            store(halves, y, place(image, top, middle), taken(results, first))
        results = damped(taken(own, odd_words), taken(scales, odd_words), beta)
        if middle > 0:
            store(words, y, place(image, top + 1, middle - 1), results)
        else:
            store(halves, y, place(image, top + 1, middle), taken(results, second))

    return normalise


def forward(rows: int, reach: tuple[int, int], is_three_quarters: bool) -> Any:
    """A work-item takes a band of `rows` planes. That number is a multiple of 4, and covers the reach.

    With odd channels, every other image starts with an odd plane. Its bands then start one plane early.
    """
    half = rows // 2  # a band that reaches outside goes in halves, or its tests would cost every band registers
    inner_band = _band(rows, reach, is_three_quarters, is_inside=True)
    outer_half = _band(half, reach, is_three_quarters, is_inside=False)

    def body(item: int, x: Pointer, y: Pointer, scale: Pointer, counts: Scalars, extents: Scalars, p: Scalars) -> None:
        (n, band, pair), (channels, plane) = unravel(item, counts), extents
        image, top = (short(n * channels * plane), channels, plane), short(band * rows - (n * channels & 1))
        if top >= 0 and short(top + rows) <= channels:
            inner_band(x, y, image, top, short(2 * pair), p)
        else:
            for first in range(top, min(top + rows, channels), half):
                outer_half(x, y, image, short(first), short(2 * pair), p)

    return body
