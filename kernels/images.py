"""Tiles of rows and columns in dense images, with channels in the lanes if they are last."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .lang.hints import Scalars
from .lang.packs import Static, inlined
from .lang.tiles import Tile


def along(axis: int, tile: Tile, numbers: Iterable[int]) -> Static:
    """For `integers`: a pack that varies along one axis of the tile, and broadcasts along the others."""
    return Static(np.reshape(list(numbers), [-1 if other == axis else 1 for other in range(len(tile.axes))]).tolist())


@inlined
def _in_plane(outer: int, row: int, column: int, channel: int, shape: Scalars) -> Scalars:
    height, width, _, _, _, size = shape
    return outer * size, ((row, height, width), (column, width))


@inlined
def _in_pixels(outer: int, row: int, column: int, channel: int, shape: Scalars) -> Scalars:
    height, width, channels, pixel_size, row_size, size = shape
    return outer * size, ((row, height, row_size), (column, width, pixel_size), (channel, channels))


def paired_places(first: tuple[int, int], second: tuple[int, int], tile: Tile) -> Any:
    """A function that turns coordinates into places in two arrays, in which a step goes so far down and right."""
    place, lanes = _in_pixels if len(tile.axes) == 3 else _in_plane, tile.shape[-1]

    @inlined
    def places(at: Scalars, of_first: Scalars, of_second: Scalars) -> Scalars:
        in_first = place(at[0], at[1] * first[0], at[2] * first[1], at[-1] * lanes, of_first)
        return in_first, place(at[0], at[1] * second[0], at[2] * second[1], at[-1] * lanes, of_second)

    return places
