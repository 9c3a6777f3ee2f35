"""Convolution with few channels in a group, forward or transposed, with its bias, residual and activation.

A work-item slides one row of the filter at a time over a tile in registers. That row's `Taps` are fixed at compile
time. The filter's height and depth are not, and a row that is too long goes in sections.
"""

import itertools
from typing import Any

import numpy as np

from .formulas import Parameters, formula
from .lang.hints import Pointer, Scalars
from .lang.indexing import dot, short, unravel
from .lang.memory import load, prefetch_on_cpu, present, store
from .lang.packs import Static, inlined
from .lang.reductions import product_adder
from .lang.shapes import filled
from .lang.tiles import Axis, Taps, Tile
from .meetings import SOURCE_STEP, STRIDE, TAP_STEP, TAPS, meeting_finder
from .volumes import placer, positions

_TERMS_IN_A_RUN = 256


def _row_adder(result: Tile, source: Tile, weights: Tile, taps: Taps, count: int) -> Any:
    """Adds the products of a row's first `count` taps. With a stride, a transposed row meets each result with fewer."""
    of_source, of_weights, offsets = positions(source), positions(weights), source.axes[1].offsets
    layers = np.full((2, taps.length, *positions(result).shape), -1)
    for column, tap in itertools.product(range(result.shape[1]), range(count)):
        if (offset := taps.meets(column, tap)) is not None:
            layer = tap // taps.stride if taps.is_transposed else tap
            layers[0, layer, :, column] = of_source[:, offsets.index(offset)]
            layers[1, layer, :, column] = of_weights[:, tap]
    return product_adder(*layers.reshape(2, taps.length, *result.shape))


def sliding(
    name: str, result: Tile, source: Tile, taps: Taps, are_weights_dense: bool, has_outer_loop: bool, tail: int,
    sums_in_runs: bool,
) -> Any:  # fmt: skip
    """Channels in the lanes either each have a group of their own, or all share one, and so one lane of `source`.
    Such a tile has one row.

    With `are_weights_dense` the lanes' weights, or else a row's, are neighbours. The outer loop goes over a group's
    channels, the depth and the sections of a row, of which the last has `tail` taps. `of_w` has the strides of group,
    own channel, summed channel, the taps and the lanes. A large filter `sums_in_runs`, which keeps its error small.
    """
    apply, place, is_last, is_transposed = formula(name), placer(result), len(result.axes) == 3, taps.is_transposed
    (rows, _), lanes = result.axes[:2], result.shape[2] if is_last else 1
    tall, gap, wide, advance = rows.elements, rows.gap, result.shape[1], taps.advance(result.shape[1])
    row_of_taps, has_gaps = (Axis(), Axis(taps.length)), gap > 1
    weights = result._replace(axes=(*row_of_taps, Axis(lanes))) if is_last else Tile(row_of_taps)
    biases = result._replace(axes=(Axis(lanes),)) if is_last else Tile((Axis(),))
    before = -source.axes[1].offsets[0]
    skips_padding = is_last and result.ragged  # it pays on a CPU alone, whose tiles are ragged
    add_row, add_tail = (_row_adder(result, source, weights, taps, count) for count in (taps.length, tail))
    written, read, has_tail, after = Static(result), Static(source), tail < taps.length, source.axes[1].offsets[-1]
    weight_tile, bias_tile, length = Static(weights), Static(biases), taps.length
    first_meeting = meeting_finder(is_transposed)

    @inlined
    def source_place(start: int, line: int, column: int, remaining: int, shape: Scalars, view: Scalars) -> Scalars:
        if not is_last:
            return start, ((line, shape[3], view[3]), (column, shape[4]))
        # A row of padding is taken to lie past the last column, which spares each access a second test.
        first = column if 0 <= line < shape[3] else shape[4] + before
        return start + line * view[3], ((0, 1, 0), (first, shape[4], view[4]), (0, remaining))

    @inlined
    def load_weights(w: Pointer, offset: int, of_w: Scalars, length: int, remaining: int) -> Any:
        if not is_last and are_weights_dense:
            return load(weight_tile, w, (offset, ((0, 1, 0), (0, length))))
        if not is_last:
            return load(weight_tile, w, (offset, ((0, 1, 0), (0, length, of_w[5]))))
        if are_weights_dense:
            return load(weight_tile, w, (offset, ((0, 1, 0), (0, length, of_w[5]), (0, remaining))))
        return load(weight_tile, w, (offset, ((0, 1, 0), (0, length, of_w[5]), (0, remaining, of_w[6]))))

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, axes: Scalars,
        shapes: Scalars, views: Scalars, groups: Scalars, outer: Scalars, slides: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        (x_shape, y_shape), (of_x, of_w, of_residual, of_y), (deep, high, (shift, section_step)) = shapes, views, slides
        if is_last:
            n, depth, band, strip, channel = unravel(item, axes)
        else:
            n, channel, depth, band, strip = unravel(item, axes)
        channel, row = channel * lanes, band * tall
        if has_gaps:  # a tile takes every few rows, since those meet the same taps
            band, phase = unravel(band, (high[STRIDE],))
            row = band * tall * gap + phase
        (group, within), remaining = unravel(channel, (groups[0],)), short(min(y_shape[1] - channel, lanes))
        total = earlier = filled(written, x, 0.0)
        terms = short(0)
        for turn in range(outer[0] if has_outer_loop else 1):
            summed, layer, section = unravel(turn, outer[1]) if has_outer_loop else (0, 0, 0)
            front, plane = first_meeting(depth, deep) if has_outer_loop else (0, 0)
            front, plane = front + layer * deep[TAP_STEP], plane + layer * deep[SOURCE_STEP]
            if has_outer_loop and not (front < deep[TAPS] and 0 <= plane < x_shape[2]):
                continue
            origin = dot((group, within, summed, front, 0, section * length), of_w)
            column = strip * advance + shift + section * section_step
            if skips_padding and has_outer_loop and not -after <= column < x_shape[4] + before:
                continue
            tap, top = first_meeting(row, high)
            weights_at, start = origin + tap * of_w[4], dot((n, group * groups[1] + summed, plane), of_x)
            steps = unravel(high[TAPS] - tap + high[STRIDE][0] - 1, (high[STRIDE],))[0] if is_transposed else high[TAPS]
            for step in range(steps):
                line = top + step * high[SOURCE_STEP]
                if skips_padding and not 0 <= line < x_shape[3]:
                    continue
                values = load(read, x, source_place(start, line, column, remaining, x_shape, of_x))
                offset = weights_at + step * high[TAP_STEP] * of_w[4]
                if has_tail and section == outer[1][1][0] - 1:
                    total = add_tail(total, values, load_weights(w, offset, of_w, tail, remaining))
                else:
                    total = add_row(total, values, load_weights(w, offset, of_w, length, remaining))
                if sums_in_runs:
                    terms = short(terms + length)
                    if terms >= _TERMS_IN_A_RUN:
                        earlier, total, terms = earlier + total, filled(written, x, 0.0), short(0)
            if is_last:  # the next tile along the row, in the rows that are new to it
                newest = max(top, top + (steps - 1) * high[SOURCE_STEP])
                for line in range(newest - (0 if is_transposed else high[STRIDE][0] - 1), newest + 1):
                    prefetch_on_cpu(read, x, source_place(start, line, column + advance, remaining, x_shape, of_x))
        if sums_in_runs:
            total = earlier + total
        at = (n, channel, depth, row, strip * wide)
        if is_last:
            prefetch_on_cpu(written, y, place((n, channel, depth, row, strip * wide + wide), y_shape, of_y))
        if present(bias):
            total = total + load(bias_tile, bias, (channel, ((0, remaining),)))
        if present(residual):
            total = total + load(written, residual, place(at, y_shape, of_residual))
        store(written, y, place(at, y_shape, of_y), apply(total, p))

    return body
