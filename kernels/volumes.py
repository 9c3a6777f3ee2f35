"""Tiles in tensors of five axes: image, channel, depth, row and column.

A tile has rows and columns, and then channels if those are last. Its lanes are neighbours in memory.
"""

from typing import Any

import numpy as np

from .lang.hints import Scalars
from .lang.indexing import dot
from .lang.packs import inlined
from .lang.tiles import Tile


@inlined
def _in_plane(at: Scalars, shape: Scalars, view: Scalars) -> Scalars:
    return dot(at[:3], view), ((at[3], shape[3], view[3]), (at[4], shape[4]))


@inlined
def _in_pixels(at: Scalars, shape: Scalars, view: Scalars) -> Scalars:
    axes = (at[3], shape[3], view[3]), (at[4], shape[4], view[4]), (at[1], shape[1])
    return at[0] * view[0] + at[2] * view[2], axes


def placer(tile: Tile) -> Any:
    """A function that gives the place of a tile from its coordinates, the tensor's shape and its strides."""
    return _in_pixels if len(tile.axes) == 3 else _in_plane


def positions(tile: Tile) -> Any:
    """The flat position of each element, with channels as a third axis even where they are not last."""
    return np.arange(tile.size).reshape(*tile.shape[:2], -1)
