"""Batch norm inference with its residual and activation. Every operand but x and y may be null.

An absent residual is -0, since a compiler can drop that addition but not one of +0.
"""

from typing import Any

from .formulas import Parameters, formula
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import cycle, dot, unravel
from .lang.maths import rsqrt
from .lang.memory import SCALAR, gather, load, load_flat, present, store, store_flat
from .lang.packs import Static, inlined, like, where
from .lang.shapes import filled, spliced
from .lang.tiles import Tile

_ZERO, _ONE, _SCALAR = Static(0.0), Static(1.0), Static(SCALAR)
_LIFTED_BELOW = 2.0**-100
"""The hardware's rsqrt takes a subnormal for 0, so tiny variances are scaled up first."""


@inlined
def _coefficients(
    run: Any, channels: Scalars, pointers: Scalars, steps: Scalars, eps: float
) -> tuple[Pack, Pack, Pack]:
    """The means, gains and biases. The mean is kept apart: folded into the bias, a large one would lose digits."""
    mean, var, weight, bias, inv_std, x = pointers
    means = gather(run, mean, channels, steps[0], _ZERO)
    variances = gather(run, var, channels, steps[1], _ONE)
    weights = gather(run, weight, channels, steps[2], _ONE)
    biases = gather(run, bias, channels, steps[3], _ZERO)
    inverse_stds = gather(run, inv_std, channels, steps[4], _ONE)
    spread = variances + filled(_SCALAR, x, eps)  # this makes it float64 if x is
    if eps < _LIFTED_BELOW:
        lift = where(spread < _LIFTED_BELOW, 2.0**32, 1.0)
        return means, rsqrt(spread * lift * lift) * lift * inverse_stds * weights, biases
    return means, rsqrt(spread) * inverse_stds * weights, biases


def dense(name: str, shape: Tile, channels_in_pack: str) -> Any:
    """Sees the flat array as rows of a period after which the channels repeat, so a tile's rows share parameters.

    The lanes of a pack belong to "one" channel, to at most "two", to "consecutive" ones, or to "any".
    """
    apply, tile, (rows, lanes) = formula(name), Static(shape), shape.shape
    is_two, is_any = channels_in_pack == "two", channels_in_pack == "any"
    run = Static(Tile(shape.axes[1:], shape.chunk, shape.ragged) if channels_in_pack == "consecutive" else SCALAR)
    width, count = Static(lanes), Static(2 if is_two else lanes if is_any else 1)

    def body(
        item: int, x: Pointer, mean: Pointer, var: Pointer, weight: Pointer, bias: Pointer, inv_std: Pointer,
        residual: Pointer, y: Pointer, size: int, packs: Scalars, axes: Scalars, steps: Scalars, eps: float,
        p: Parameters,
    ) -> None:  # fmt: skip
        group, column = unravel(item, (packs,))
        period, channels, plane = packs[0] * lanes, axes[0][0], axes[1][0]
        place = (group * rows * period + column * lanes, period, size)
        values = load_flat(tile, x, place)
        others = load_flat(tile, residual, place) if present(residual) else filled(tile, x, -0.0)

        _, channel, pixel = unravel(column * lanes, axes)
        at = cycle(count, channel, 0, 1, channels) if is_two else cycle(count, channel, pixel, plane, channels)
        means, gains, biases = _coefficients(run, at, (mean, var, weight, bias, inv_std, x), steps, eps)
        if is_two:
            left = plane - pixel
            scaled = (values - spliced(means, width, left)) * spliced(gains, width, left) + spliced(biases, width, left)
        else:
            scaled = (values - means) * gains + biases
        store_flat(tile, y, place, apply(like(scaled + others, values), p))

    return body


def planes(name: str, shape: Tile) -> Any:
    """For a CPU: a work-item takes a whole plane, and so works out its coefficients only once."""
    apply, tile, lanes = formula(name), Static(shape), shape.size

    def body(
        item: int, x: Pointer, mean: Pointer, var: Pointer, weight: Pointer, bias: Pointer, inv_std: Pointer,
        residual: Pointer, y: Pointer, plane: int, channels: Scalars, steps: Scalars, eps: float, p: Parameters,
    ) -> None:  # fmt: skip
        _, c = unravel(item, (channels,))
        means, gains, biases = _coefficients(_SCALAR, (c,), (mean, var, weight, bias, inv_std, x), steps, eps)
        for first in range(0, plane, lanes):
            place = (item * plane, ((first, plane),))
            values = load(tile, x, place)
            others = load(tile, residual, place) if present(residual) else filled(tile, x, -0.0)
            store(tile, y, place, apply(like((values - means) * gains + biases + others, values), p))

    return body


def columns(name: str, shape: Tile) -> Any:
    """The same for channels-last: a work-item takes one run of channels in `height` pixels.

    x's pixels lie `pitch` apart, so it may hold only some channels of a larger array.
    The loop repeats that of `planes`: through a shared helper, LLVM spills more and it takes 8% longer.
    """
    apply, tile, lanes = formula(name), Static(shape), shape.size

    def body(
        item: int, x: Pointer, mean: Pointer, var: Pointer, weight: Pointer, bias: Pointer, inv_std: Pointer,
        residual: Pointer, y: Pointer, pixels: int, pitch: int, height: int, packs: Scalars, steps: Scalars,
        eps: float, p: Parameters,
    ) -> None:  # fmt: skip
        band, column = unravel(item, (packs,))
        c, channels = column * lanes, packs[0] * lanes
        means, gains, biases = _coefficients(tile, (c,), (mean, var, weight, bias, inv_std, x), steps, eps)
        for pixel in range(band * height, min(band * height + height, pixels)):
            place = (pixel * channels + c, ((0, lanes),))
            values = load(tile, x, (pixel * pitch + c, ((0, lanes),)))
            others = load(tile, residual, place) if present(residual) else filled(tile, x, -0.0)
            store(tile, y, place, apply(like((values - means) * gains + biases + others, values), p))

    return body


def strided(name: str, shape: Tile) -> Any:
    """For any views. The channel is found like one more operand's offset, and does not change along a tile."""
    apply, tile, lanes = formula(name), Static(shape), shape.size

    def body(
        item: int, x: Pointer, mean: Pointer, var: Pointer, weight: Pointer, bias: Pointer, inv_std: Pointer,
        residual: Pointer, y: Pointer, axes: Scalars, extent: int, views: Scalars, steps: Scalars, eps: float,
        p: Parameters,
    ) -> None:  # fmt: skip
        at, (of_x, of_residual, of_y, of_channel) = unravel(item, axes), views
        lane = at[-1] * lanes
        values = load(tile, x, (dot(at, of_x[0]), ((lane, extent, of_x[1]),)))
        others = filled(tile, x, -0.0)
        if present(residual):
            others = load(tile, residual, (dot(at, of_residual[0]), ((lane, extent, of_residual[1]),)))

        c = dot(at, of_channel[0]) + lane * of_channel[1]
        means, gains, biases = _coefficients(_SCALAR, (c,), (mean, var, weight, bias, inv_std, x), steps, eps)
        total = (values - means) * gains + biases + others
        store(tile, y, (dot(at, of_y[0]), ((lane, extent, of_y[1]),)), apply(like(total, values), p))

    return body
