"""Max pooling's gradient from x, which has to find the maxima again.

A window's maximum is that of its rows' maxima, so its gradient goes first to a row and then to a column.
"""

import math
from typing import Any

from .images import along
from .lang.hints import Pack, Pointer, Scalars
from .lang.memory import load, store
from .lang.packs import Static, inlined, integers
from .lang.reductions import layer_maximum
from .lang.shapes import sent_to_first, taken, windows
from .lang.tiles import Tile
from .max_pool import is_best
from .pooling import NOWHERE, Slides, sliding, tile_places


def held_around(image: Tile, pooled: Tile, slides: Slides) -> Tile:
    """All that the windows over a tile of the image hold."""
    held = tuple(slide.elements_of(axis) for slide, axis in zip(slides, pooled.axes, strict=True))
    held = tuple(axis.with_inside(own.inside) for axis, own in zip(held, image.axes, strict=True))
    return image._replace(axes=held, fill=-math.inf)


def own_part(around: Tile, image: Tile) -> Static:
    """For `taken`. An element between two windows may lie in none."""
    numbers = ({offset: number for number, offset in enumerate(axis.offsets)} for axis in around.axes)
    return Static(([list(map(found.get, axis.offsets)) for found, axis in zip(numbers, image.axes, strict=True)], 0.0))


def offsets_before(axis: int, tile: Tile) -> Static:
    """Only what lies before a tile can be padding that comes first. A compiler drops the other comparisons."""
    return along(axis, tile, (offset if offset < 0 else NOWHERE for offset in tile.axes[axis].offsets))


@inlined
def to_maxima(gradients: Pack, candidates: Pack, shifts: Any, start: Any) -> Pack:
    """Gives each window's gradient to the first of its highest candidates, which are integers."""
    layers = windows(candidates, shifts)
    return sent_to_first(layers == layer_maximum(layers), gradients, shifts, start)


def _gradient_along(axis: int, around: Tile, slides: Slides) -> Any:
    """A function that gives the gradient of a maximum along one axis alone, for the values of a tile `around`."""
    offsets, shifts = offsets_before(axis, around), sliding(axis, slides)

    @inlined
    def gradient(gradients: Pack, values: Pack, position: int) -> Pack:
        layers, is_inside = windows(values, shifts), integers(offsets) >= -position
        may_win = is_best(layers, layer_maximum(layers)) & windows(is_inside, shifts)
        return sent_to_first(may_win, gradients, shifts, None)

    return gradient


def tiled(image: Tile, pooled: Tile, slides: Slides) -> Any:
    around = held_around(image, pooled, slides)
    written, read, wide, own = Static(image), Static(pooled), Static(around), own_part(around, image)
    places = tile_places(image.shape[0] // slides[0].step, image.shape[1] // slides[1].step, image, slides)
    sideways, (to_rows, to_columns) = sliding(1, slides), (_gradient_along(axis, around, slides) for axis in (0, 1))

    def body(item: int, dy: Pointer, x: Pointer, indices: Pointer, dx: Pointer, grid: Scalars) -> None:
        in_image, in_pooled = places(item, grid)
        gradients, values = load(read, dy, in_pooled), load(wide, x, in_image)
        sums = to_rows(gradients, layer_maximum(windows(values, sideways)), in_image[1][0][0])
        store(written, dx, in_image, taken(to_columns(sums, values, in_image[1][1][0]), own))

    return body
