"""Between images and the matrix of their windows, whose axes are (position, group, taps, channel within the group).

Images are any views with five axes, and `geometry` has `(stride, padding before, dilation)` for the spatial ones.
A tile's lanes are channels. Its rows are images, which share the long index arithmetic.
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
    (images, lanes), written = shape.shape, Static(shape)
    read = Static(shape._replace(axes=(shape.axes[0], Axis(lanes, may_start_outside=True))))

    def body(
        item: int, x: Pointer, matrix: Pointer, axes: Scalars, image: Scalars, view: Scalars, geometry: Scalars,
        entries: int,
    ) -> None:  # fmt: skip
        """The matrix has so many `entries` for each image."""
        n, d, h, v, group, i, j, m, run = unravel(item, axes)
        depth, row = pixel_under(d, i, geometry[0], image[2]), pixel_under(h, j, geometry[1], image[3])
        column, channel = pixel_under(v, m, geometry[2], image[4]), (group * axes[-1][0] + run) * lanes
        inside = lanes if min(depth, row, column) >= 0 else 0
        first, entry = n * images, item * lanes - n * entries
        pixel = dot((0, channel, depth, row, column), view)
        values = load(read, x, (pixel, ((first, image[0], view[0]), (0, inside))))
        store(written, matrix, (entry, ((first, image[0], entries), (0, lanes))), values)

    return body


def unfold_rows(shape: Tile) -> Any:
    """For a dense image with its channels last, in which each window of a row is one run. `shape` has a part of it."""
    lanes, written, read = shape.size, Static(shape), Static(Tile((Axis(shape.size, may_start_outside=True),)))

    def body(item: int, x: Pointer, matrix: Pointer, axes: Scalars, down: Scalars, across: Scalars) -> None:
        (n, padded_row, window, part), (height, above), (length, step, before) = unravel(item, axes), down, across
        row = padded_row - above
        inside = length if 0 <= row < height else 0
        first = window * step - before + part * lanes if inside else 0
        values = load(read, x, ((n * height + row) * length, ((first, inside),)))
        store(written, matrix, (item * lanes, ((0, lanes),)), values)

    return body


def fold(shape: Tile) -> Any:
    """The adjoint: each pixel sums its entries in all the windows that hold it."""
    (images, lanes), tile = shape.shape, Static(shape)

    def body(
        item: int, matrix: Pointer, x: Pointer, axes: Scalars, windows: Scalars, taps: Scalars, of_matrix: Scalars,
        view: Scalars, geometry: Scalars, strides: Scalars, batch: int,
    ) -> None:  # fmt: skip
        n, d, h, v, group, run = unravel(item, axes)
        first, total = n * images, filled(tile, matrix, 0.0)
        for i in range(taps[0]):
            depth, layer = output_over(d, i, geometry[0], strides[0], windows[0]), filled(tile, matrix, 0.0)
            for j in range(taps[1] if depth >= 0 else 0):
                row, line = output_over(h, j, geometry[1], strides[1], windows[1]), filled(tile, matrix, 0.0)
                for m in range(taps[2] if row >= 0 else 0):
                    column = output_over(v, m, geometry[2], strides[2], windows[2])
                    if column >= 0:
                        entry = dot((0, depth, row, column, group, i, j, m), of_matrix) + run * lanes
                        line = line + load(tile, matrix, (entry, ((first, batch, of_matrix[0]), (0, lanes))))
                layer = layer + line
            total = total + layer
        pixel = dot((0, (group * axes[-1][0] + run) * lanes, d, h, v), view)
        store(tile, x, (pixel, ((first, batch, view[0]), (0, lanes))), total)

    return body
