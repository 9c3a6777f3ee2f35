"""Depthwise convolution on a CPU, forward or transposed, with its bias, residual and activation.

A work-item sums a run of strips (see `strip_products.py`) that lie side by side. Only the taps along a strip are fixed
at compile time; the filter's other axes are loops, and taps that meet only padding are skipped. Shapes and views have
their axes in the order image, channel, depth, across the strip, along it.
"""

import itertools
from typing import Any

from .formulas import Parameters, formula
from .lang.hints import Pack, Pointer, Scalars
from .lang.indexing import dot, unravel
from .lang.memory import load, prefetch_on_cpu, present, store
from .lang.packs import Static, inlined, integers, where
from .lang.shapes import filled, taken
from .lang.tiles import Axis, Taps, Tile
from .meetings import SOURCE_STEP, TAP_STEP, TAPS, meeting_finder
from .strip_products import CACHE_LINE, Term, strip_adder

_AHEAD = 256
"""Elements."""


def _lane_order(lanes: int, lane_step: int) -> list[int]:
    """The columns that the sums' lanes hold. AVX2 takes every other element with one shuffle only in this order."""
    in_eight = (0, 1, 4, 5, 2, 3, 6, 7) if lane_step == 2 and lanes >= 8 else range(8)
    return [lane - lane % 8 + in_eight[lane % 8] for lane in range(lanes)]


def _section_adder(taps: Taps, count: int, sums: Tile, lane_step: int, is_last: bool) -> Any:
    """A function that adds the products of the first `count` taps along the strip, and of all the taps across it."""
    length, lanes = sums.shape
    pairs = itertools.product(range(length), range(count))
    products = [Term(offset, tap, n) for n, tap in pairs if (offset := taps.meets(n, tap)) is not None]
    picks = [lane * lane_step for lane in _lane_order(lanes, lane_step)]
    add_products = strip_adder(products, picks, has_borders=not is_last)
    lowest = 0 if is_last else -max(picks)
    weights = Static(Tile((Axis(count), Axis(lanes if is_last else 1)), ragged=True))

    @inlined
    def add_section(total: Pack, x: Pointer, w: Pointer, at: Scalars, meeting: Scalars, scene: Scalars) -> Pack:
        (start, weights_at, position), (tap, element), (shape, of_x, of_w, across, _) = at, meeting, scene
        while tap < across[TAPS]:
            if lowest <= element < shape[3]:
                if is_last:
                    place = (start + element * of_x[3], position, shape[4], of_x[4], 0, lanes)
                else:
                    place = (start, position, shape[4], of_x[4], element, shape[3])
                factors = load(weights, w, (weights_at + tap * of_w[3], ((0, count, of_w[4]), (0, lanes))))
                total = add_products(total, x, place, factors)
            tap, element = tap + across[TAP_STEP], element + across[SOURCE_STEP]
        return total

    return add_section


def _layer_adder(taps: Taps, tail: int, sums: Tile, lane_step: int, is_last: bool) -> Any:
    """Like `_section_adder`, for all sections of one layer of the filter. Summing each apart keeps the error small."""
    add_section = _section_adder(taps, taps.length, sums, lane_step, is_last)
    if not tail:
        return add_section
    add_tail, summed = _section_adder(taps, tail, sums, lane_step, is_last), Static(sums)
    offsets, length, has_tail = taps.source(sums.shape[0], are_lanes=False).offsets, taps.length, tail < taps.length
    before, after, step = -offsets[0], offsets[-1], length * taps.dilation * (-1 if taps.is_transposed else 1)

    @inlined
    def add_sections(total: Pack, x: Pointer, w: Pointer, at: Scalars, meeting: Scalars, scene: Scalars) -> Pack:
        (start, weights_at, position), (shape, _, of_w, _, sections) = at, scene
        for section in range(sections):
            own = (start, weights_at + section * length * of_w[4], position + section * step)
            if not -after <= own[2] < shape[4] + before:
                continue
            if has_tail and section == sections - 1:
                total = total + add_tail(filled(summed, x, 0.0), x, w, own, meeting, scene)
            else:
                total = total + add_section(filled(summed, x, 0.0), x, w, own, meeting, scene)
        return total

    return add_sections


@inlined
def _in_pixels(at: Scalars, shape: Scalars, view: Scalars) -> Scalars:
    return dot((at[0], 0, at[2], at[3]), view), ((at[4], shape[4], view[4]), (at[1], shape[1]))


@inlined
def _in_plane(at: Scalars, shape: Scalars, view: Scalars) -> Scalars:
    return dot(at[:3], view), ((at[4], shape[4], view[4]), (at[3], shape[3]))


def _hinter(rows: int, pace: int, wide: int) -> Any:
    """A function that asks the cache for what the next work-item needs, a share with each strip.

    That is one range of memory in each of `rows` rows, where the strips themselves jump about in it.
    """
    lines = Static(Tile((Axis(rows), Axis(-(-pace * wide // CACHE_LINE)), Axis())))

    @inlined
    def hint(pointer: Pointer, start: int, row_stride: int, lane: int) -> None:
        prefetch_on_cpu(
            lines, pointer, (start + lane * pace + _AHEAD, ((0, 1, row_stride), (0, 1, CACHE_LINE), (0, 1)))
        )

    return hint


def sliding(name: str, result: Tile, taps: Taps, tail: int, stride: int, is_last: bool, has_depth: bool) -> Any:
    """`stride` is the one across the strip. The last section along it has `tail` taps, or 0 if one holds them all.

    Transposed, the columns that are a stride apart meet the same taps. In the lanes, each such phase is summed alone.
    """
    apply, (length, wide), is_transposed = formula(name), result.shape, taps.is_transposed
    phases, lane_step = (1, 1) if is_last else (stride, 1) if is_transposed else (1, stride)
    sums, order = Tile((Axis(length), Axis(wide // phases))), _lane_order(wide // phases, lane_step)
    add_layer, place = _layer_adder(taps, tail, sums, lane_step, is_last), _in_pixels if is_last else _in_plane
    written, summed, biases = Static(result), Static(sums), Static(Tile((Axis(wide if is_last else 1),), ragged=True))
    in_order = Static(((range(length), [order.index(lane // phases) for lane in range(wide)]), 0.0))
    phase_of_lanes, has_phases = Static([lane % phases for lane in range(wide)]), phases > 1
    stride_along, reach = taps.stride, taps.source(length, are_lanes=False).offsets.stop
    new_rows = stride if is_last and not is_transposed else 1
    hint_x = _hinter(new_rows, -(-taps.advance(length) * lane_step // phases), wide)
    hint_y = _hinter(1, length, wide)
    first_meeting = meeting_finder(is_transposed)

    @inlined
    def last_element(position: int, axis: Scalars) -> Any:
        return first_meeting(position, axis)[1] + (0 if is_transposed else (axis[TAPS] - 1) * axis[SOURCE_STEP])

    @inlined
    def strip_sums(x: Pointer, w: Pointer, at: Scalars, depth: int, line: int, deep: Scalars, scene: Scalars) -> Pack:
        total, meeting, (shape, of_x, of_w, _, _) = filled(summed, x, 0.0), first_meeting(line, scene[3]), scene
        if not has_depth:
            return add_layer(total, x, w, at, meeting, scene)
        layer, plane = first_meeting(depth, deep)
        while layer < deep[TAPS]:
            if 0 <= plane < shape[2]:
                own = (at[0] + plane * of_x[2], at[1] + layer * of_w[2], at[2])
                total = add_layer(total, x, w, own, meeting, scene)
            layer, plane = layer + deep[TAP_STEP], plane + deep[SOURCE_STEP]
        return total

    def body(
        item: int, x: Pointer, w: Pointer, bias: Pointer, residual: Pointer, y: Pointer, counts: Scalars,
        runs: Scalars, shapes: Scalars, views: Scalars, per_group: Scalars, slides: Scalars, p: Parameters,
    ) -> None:  # fmt: skip
        (x_shape, y_shape), (of_x, of_w, of_residual, of_y), (deep, across, along) = shapes, views, slides
        (run_length, last_lane, last_strip), (shift, sections) = runs, along
        scene = (x_shape, of_x, of_w, across, sections)
        if is_last:
            n, run, depth, line, strip = unravel(item, counts)
            channel, start = 0, n * of_x[0]
        else:
            n, channel, depth, strip, run = unravel(item, counts)
            line, start = 0, n * of_x[0] + unravel(channel, (per_group,))[0] * of_x[1]
        # The last strip and the last lanes overlap those before, since a store with a mask is slow on some processors.
        first = min(strip * length, last_strip)
        position = (first // stride_along if is_transposed else first * stride_along) + shift
        next_y, next_x = dot((n, channel, depth, line, first + length), of_y), start + (position + reach) * of_x[4]
        if is_last:
            next_x += (last_element(line, across) + 1 - new_rows) * of_x[3]
        if has_depth:
            next_x += last_element(depth, deep) * of_x[2]
        for lane in range(run * run_length, min(run * run_length + run_length, y_shape[1 if is_last else 3]), wide):
            hint_x(x, next_x, of_x[3], lane)
            hint_y(y, next_y, 0, lane)
            if is_last:
                channel = min(lane, last_lane)
                source = (start + channel, channel, position)
            else:
                line = min(lane, last_lane)
                source = (start, channel * of_w[0], position)
            if has_phases:
                total = filled(written, x, 0.0)
                for phase in range(phases):
                    some = taken(strip_sums(x, w, source, depth, line + phase, deep, scene), in_order)
                    total = where(integers(phase_of_lanes) == phase, some, total)
            else:
                total = taken(strip_sums(x, w, source, depth, line, deep, scene), in_order)
            at = (n, channel, depth, line, first)
            if present(bias):
                total = total + load(biases, bias, (channel, ((0, wide),)))
            if present(residual):
                total = total + load(written, residual, place(at, y_shape, of_residual))
            store(written, y, place(at, y_shape, of_y), apply(total, p))

    return body
