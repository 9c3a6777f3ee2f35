"""Activation kernels, forward and backward, and the copy that changes a layout."""

from typing import Any

from .formulas import Parameters, formula
from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, locate, unravel
from .lang.memory import load, load_flat, store, store_flat
from .lang.packs import Static
from .lang.shapes import transposed
from .lang.tiles import Tile


def dense(name: str, shape: Tile, spread: int) -> Any:
    """For operands without gaps in one order. The rows of a tile lie `spread` packs apart."""
    apply, tile = formula(name), Static(shape)
    rows, lanes = shape.shape

    def forward(item: int, x: Pointer, y: Pointer, size: int, p: Parameters) -> None:
        column = item & (spread - 1)
        place = (((item - column) * rows + column) * lanes, spread * lanes, size)
        store_flat(tile, y, place, apply(load_flat(tile, x, place), p))

    def backward(item: int, dy: Pointer, x: Pointer, dx: Pointer, size: int, p: Parameters) -> None:
        column = item & (spread - 1)
        place = (((item - column) * rows + column) * lanes, spread * lanes, size)
        store_flat(tile, dx, place, apply(load_flat(tile, dy, place), load_flat(tile, x, place), p))

    return backward if name.endswith("_backward") else forward


def strided(name: str, shape: Tile) -> Any:
    """For any views. Each has `(outer strides, innermost stride)`; a tile runs along the innermost axis."""
    apply, tile, lanes = formula(name), Static(shape), shape.size

    def forward(item: int, x: Pointer, y: Pointer, axes: Scalars, extent: int, views: Scalars, p: Parameters) -> None:
        at, (of_x, of_y) = unravel(item, axes), views
        lane = at[-1] * lanes
        result = apply(load(tile, x, (dot(at, of_x[0]), ((lane, extent, of_x[1]),))), p)
        store(tile, y, (dot(at, of_y[0]), ((lane, extent, of_y[1]),)), result)

    def backward(
        item: int, dy: Pointer, x: Pointer, dx: Pointer, axes: Scalars, extent: int, views: Scalars, p: Parameters
    ) -> None:
        at, (of_dy, of_x, of_dx) = unravel(item, axes), views
        lane = at[-1] * lanes
        gradients = load(tile, dy, (dot(at, of_dy[0]), ((lane, extent, of_dy[1]),)))
        result = apply(gradients, load(tile, x, (dot(at, of_x[0]), ((lane, extent, of_x[1]),))), p)
        store(tile, dx, (dot(at, of_dx[0]), ((lane, extent, of_dx[1]),)), result)

    return backward if name.endswith("_backward") else forward


def transpose(source: Tile, destination: Tile, patch: int) -> Any:
    """Copies matrices into their transposes. `patch` work-items in a row go down, so that both sides coalesce."""
    read, written, flipped = Static(source), Static(destination), Static(destination.shape)
    bands = Static(source._replace(axes=(source.axes[0]._replace(elements=source.shape[0] * patch), source.axes[1])))
    tall, shift = source.shape[0], patch.bit_length() - 1  # LLVM 19 miscompiles a signed // for AMD

    def body(item: int, x: Pointer, y: Pointer, grid: Scalars) -> None:
        base, ((band, height, _), (column, width)) = locate(bands, item >> shift, grid)
        row = band + (item & (patch - 1)) * tall
        if row < height:
            values = load(read, x, (base, ((row, height, width), (column, width))))
            store(written, y, (base, ((column, width, height), (row, height))), transposed(values, flipped))

    return body
