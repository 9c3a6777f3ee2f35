"""Depthwise convolution in two dimensions, forward, with its bias, residual and activation.

A work-item slides one row of the filter at a time over a tile in registers, so the filter's width, the padding at
the left and the stride are fixed at compile time. The filter's height is not.
"""

from typing import Any

from .formulas import Parameters, formula
from .lang.hints import Pointer, Scalars
from .lang.indexing import unravel
from .lang.memory import SCALAR, gather, load, present, store
from .lang.packs import Static
from .lang.reductions import add_layers
from .lang.shapes import filled, reshaped, windows
from .lang.tiles import Axis, Tile

_ZERO, _SCALAR = Static(0.0), Static(SCALAR)


def _reach(outputs: int, taps: int, stride: int, padding: int) -> Axis:
    """The input positions that a run of outputs reads, relative to the first one times the stride."""
    return Axis((outputs - 1) * stride + taps - padding, before=padding, may_start_outside=True)


def channels_last(name: str, shape: Tile, taps: int, stride: int, padding: int, are_filters_last: bool) -> Any:
    """A tile is some neighbouring pixels of one row, with channels in the lanes.

    Filters come in their usual order, or with `are_filters_last` channels-last too, which makes their loads vectors.
    """
    apply, tile, (wide, lanes) = formula(name), Static(shape), shape.shape
    inputs = Static(shape._replace(axes=(_reach(wide, taps, stride, padding), shape.axes[1])))
    weights, by_tap = Static(shape._replace(axes=(Axis(taps), shape.axes[1]))), Static((taps, 1, lanes))
    biases, sliding = Static(shape._replace(axes=shape.axes[1:])), Static(((taps, stride), (1, 1)))

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, axes: Scalars,
        sizes: Scalars, of_w: Scalars, vertical: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        channels, height, width, out_height, out_width = sizes
        filter_height, top = vertical
        n, row, column, channel = unravel(item, axes)
        column, channel = column * wide, channel * lanes
        total = filled(tile, x, 0.0)
        for i in range(filter_height):
            source = row * stride - top + i
            start = column * stride if 0 <= source < height else width + padding  # a row of padding lies past the end
            line = (n * height + source) * width * channels
            values = load(inputs, x, (line, ((start, width, channels), (channel, channels))))
            if are_filters_last:
                factors = load(weights, w, (i * of_w[1], ((0, taps, of_w[2]), (channel, channels))))
            else:
                factors = load(weights, w, (i * of_w[1], ((0, taps, of_w[2]), (channel, channels, of_w[0]))))
            total = add_layers(total, windows(values, sliding) * reshaped(factors, by_tap))
        place = ((n * out_height + row) * out_width * channels, ((column, out_width, channels), (channel, channels)))
        if present(bias):
            total = total + load(biases, bias, (0, ((channel, channels),)))
        if present(residual):
            total = total + load(tile, residual, place)
        store(tile, y, place, apply(total, p))

    return body


def channels_first(name: str, shape: Tile, taps: int, stride: int, padding: int, chunk: int) -> Any:
    """A tile is some rows of one plane, with neighbouring pixels in the lanes. `chunk` is the input's."""
    apply, tile, (tall, lanes) = formula(name), Static(shape), shape.shape
    rows = Axis(tall, gap=stride, may_start_outside=True)
    inputs = Static(Tile((rows, _reach(lanes, taps, stride, padding)), chunk, shape.ragged))
    weights, by_tap = Static(Tile((Axis(taps), Axis()), ragged=True)), Static((taps, 1, 1))
    sliding = Static(((1, 1), (taps, stride)))

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, axes: Scalars,
        sizes: Scalars, of_w: Scalars, vertical: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        channels, height, width, out_height, out_width = sizes
        filter_height, top = vertical
        n, channel, row, column = unravel(item, axes)
        plane, row, column = n * channels + channel, row * tall, column * lanes
        total = filled(tile, x, 0.0)
        for i in range(filter_height):
            source = row * stride - top + i
            values = load(inputs, x, (plane * height * width, ((source, height, width), (column * stride, width))))
            factors = load(weights, w, (channel * of_w[0] + i * of_w[1], ((0, taps, of_w[2]), (0, 1))))
            total = add_layers(total, windows(values, sliding) * reshaped(factors, by_tap))
        place = (plane * out_height * out_width, ((row, out_height, out_width), (column, out_width)))
        total = total + gather(_SCALAR, bias, (channel,), 1, _ZERO)
        if present(residual):
            total = total + load(tile, residual, place)
        store(tile, y, place, apply(total, p))

    return body
