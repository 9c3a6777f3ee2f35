"""LRN kernels. `alpha` comes already divided by the window's size.

The tiled ones serve every dense layout and both modes: `reaches` says how far the window extends along each axis
of the tile. The looping ones serve any view and any size.
"""

from typing import Any

from .damping import damped_by_any_power, damping
from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, locate, unravel
from .lang.maths import rsqrt
from .lang.memory import SCALAR, load, present, read, store, write
from .lang.packs import Static, inlined, where
from .lang.reductions import add_layers
from .lang.shapes import crop, filled, only, padded, window_sums, windows
from .lang.tiles import Reaches, Tile

_SCALAR = Static(SCALAR)


def forward(shape: Tile, reaches: Reaches, is_three_quarters: bool, has_scale: bool) -> Any:
    loaded, zeros = shape.halo_and_padding(reaches)
    tile, wide, window, halo, padding = map(Static, (shape, shape.widened(loaded), reaches, loaded, zeros))
    damped = damping(is_three_quarters)

    def body(item: int, x: Pointer, y: Pointer, scale: Pointer, grid: Scalars, p: Scalars) -> None:
        alpha, beta, k = p
        place = locate(tile, item, grid)
        values = load(wide, x, place)
        scales = window_sums(padded(values * values, padding), window) * alpha + k
        store(tile, y, place, damped(crop(values, halo), scales, beta))
        if has_scale:  # as a run-time test, this would keep every scale in a register
            store(tile, scale, place, scales)

    return body


def backward(shape: Tile, reaches: Reaches, is_three_quarters: bool, has_scale: bool) -> Any:
    """An element gets gradient from the windows that hold it, which make up the mirror image of its own."""
    loaded, zeros = shape.halo_and_padding(reaches)
    mirrored, mirrored_zeros = shape.halo_and_padding([reach[::-1] for reach in reaches])
    tile, wide, wider = map(Static, (shape, shape.widened(mirrored), shape.widened(mirrored).widened(loaded)))
    window, halo, padding, mirror, mirror_padding = map(Static, (reaches, loaded, zeros, mirrored, mirrored_zeros))
    sliding = Static(tuple((before + 1 + after, 1) for before, after in reaches))
    damped = damping(is_three_quarters)

    def body(item: int, dy: Pointer, x: Pointer, scale: Pointer, dx: Pointer, grid: Scalars, p: Scalars) -> None:
        alpha, beta, k = p
        place = locate(tile, item, grid)
        gradients = load(wide, dy, place)
        if has_scale:
            values, given = load(wide, x, place), load(wide, scale, place)
            scales = where(given == 0.0, 1.0, given)  # outside the array
        else:
            around = load(wider, x, place)
            values, scales = crop(around, halo), window_sums(padded(around * around, padding), window) * alpha + k
        direct, root = damped(gradients, scales, beta), rsqrt(scales)
        shares = padded(values * root * alpha * root, mirror_padding)
        # A share meets the centre's x before its gradient: that product is at most 1, while others can underflow.
        couplings = crop(values, mirror) * (-2.0 * beta) * windows(shares, sliding)
        indirect = windows(padded(direct, mirror_padding), sliding) * couplings
        store(tile, dx, place, add_layers(crop(direct, mirror), indirect))

    return body


@inlined
def _clipped(position: int, axis: Scalars) -> tuple[int, int]:
    """The offsets of a window along one axis that lie inside the array."""
    extent, before, after = axis
    return max(-before, -position), min(after + 1, extent - position)


def looping_forward() -> Any:
    """`window` has `(unit vector, (extent, before, after))` for two axes; a window across channels is 1 wide.

    `y` may be null, for a backward pass that needs only the scale.
    """

    def body(
        item: int, x: Pointer, y: Pointer, scale: Pointer, axes: Scalars, views: Scalars, window: Scalars, p: Scalars
    ) -> None:
        (alpha, beta, k), (of_x, of_y, of_scale), at = p, views, unravel(item, axes)
        (down, rows), (right, columns) = window
        top, bottom = _clipped(dot(at, down), rows)
        left, end = _clipped(dot(at, right), columns)
        centre, total = dot(at, of_x), 0.0
        for i in range(top, bottom):
            for j in range(left, end):
                value = read(x, centre + i * dot(down, of_x) + j * dot(right, of_x))
                total += value * value
        scales = filled(_SCALAR, x, total * alpha + k)
        if present(y):
            write(y, dot(at, of_y), damped_by_any_power(filled(_SCALAR, x, read(x, centre)), scales, beta))
        if present(scale):
            write(scale, dot(at, of_scale), scales)

    return body


def looping_backward() -> Any:
    """Takes the mirrored window, and needs the scale."""

    def body(
        item: int, dy: Pointer, x: Pointer, scale: Pointer, dx: Pointer, axes: Scalars, views: Scalars,
        window: Scalars, p: Scalars,
    ) -> None:  # fmt: skip
        (alpha, beta, _), (of_dy, of_x, of_scale, of_dx), at = p, views, unravel(item, axes)
        (down, rows), (right, columns) = window
        top, bottom = _clipped(dot(at, down), rows)
        left, end = _clipped(dot(at, right), columns)
        pull, total = read(x, dot(at, of_x)) * -2.0 * beta, 0.0
        for i in range(top, bottom):
            for j in range(left, end):
                there = read(scale, dot(at, of_scale) + i * dot(down, of_scale) + j * dot(right, of_scale))
                gradient = read(dy, dot(at, of_dy) + i * dot(down, of_dy) + j * dot(right, of_dy))
                share = read(x, dot(at, of_x) + i * dot(down, of_x) + j * dot(right, of_x)) * alpha / there
                direct = only(damped_by_any_power(filled(_SCALAR, x, gradient), filled(_SCALAR, x, there), beta))
                total += direct * (pull * share)
                total += direct if i == 0 and j == 0 else 0.0
        write(dx, dot(at, of_dx), filled(_SCALAR, x, total))

    return body
