"""Between images and the matrix of their windows, whose axes are (position, group, taps, channel within the group).

Images are any views with five axes, and `geometry` has `(stride, padding before, dilation)` for the spatial ones.
A tile's lanes are channels.
"""

from typing import Any

from .conv import output_over, pixel_under
from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import load, store
from .lang.packs import Static
from .lang.shapes import filled
from .lang.tiles import Axis, Tile


def unfold(shape: Tile) -> Any:
    lanes, written = shape.size, Static(shape)
    read = Static(shape._replace(axes=(Axis(lanes, may_start_outside=True),)))

    def body(
        item: int, x: Pointer, matrix: Pointer, axes: Scalars, image: Scalars, view: Scalars, geometry: Scalars
    ) -> None:
        n, d, h, v, group, i, j, m, run = unravel(item, axes)
        depth, row = pixel_under(d, i, geometry[0], image[2]), pixel_under(h, j, geometry[1], image[3])
        column, channel = pixel_under(v, m, geometry[2], image[4]), (group * axes[-1][0] + run) * lanes
        inside = lanes if min(depth, row, column) >= 0 else 0
        values = load(read, x, (dot((n, channel, depth, row, column), view), ((0, inside),)))
        store(written, matrix, (item * lanes, ((0, lanes),)), values)

    return body


def fold(shape: Tile) -> Any:
    """The adjoint: each pixel sums its entries in all the windows that hold it."""
    lanes, tile = shape.size, Static(shape)

    def body(
        item: int, matrix: Pointer, x: Pointer, axes: Scalars, windows: Scalars, taps: Scalars, of_matrix: Scalars,
        view: Scalars, geometry: Scalars, strides: Scalars,
    ) -> None:  # fmt: skip
        n, d, h, v, group, run = unravel(item, axes)
        total = filled(tile, matrix, 0.0)
        for i in range(taps[0]):
            depth, layer = output_over(d, i, geometry[0], strides[0], windows[0]), filled(tile, matrix, 0.0)
            for j in range(taps[1] if depth >= 0 else 0):
                row, line = output_over(h, j, geometry[1], strides[1], windows[1]), filled(tile, matrix, 0.0)
                for m in range(taps[2] if row >= 0 else 0):
                    column = output_over(v, m, geometry[2], strides[2], windows[2])
                    if column >= 0:
                        entry = dot((n, depth, row, column, group, i, j, m), of_matrix) + run * lanes
                        line = line + load(tile, matrix, (entry, ((0, lanes),)))
                layer = layer + line
            total = total + layer
        store(tile, x, (dot((n, (group * axes[-1][0] + run) * lanes, d, h, v), view), ((0, lanes),)), total)

    return body
