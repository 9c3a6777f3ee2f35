"""Rearranging packs. On a GPU none of this costs an instruction: it only names registers."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .hardware import I32, I64, GPUHardware, Value, hardware, lanes_of, vector_of
from .packs import Pack, Typed, Vectors, static
from .vectors import Vector


def _each(function: Callable[..., Vector], *arrays: Vectors) -> Vectors:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _take(rows: Vectors, axis: int, indices: Sequence[int]) -> Vectors:
    return _each(lambda row: row.pick(indices), rows) if axis == rows.ndim else rows.take(indices, axis)


def _rearrangement(pack: Any, setting: Any, shape: Sequence[int], arrange: Callable[[Vectors], Vectors]) -> Typed:
    result = pack.reshaped(shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return result.assemble(builder, arrange(pack.unpack(builder, arguments[0])))

    return result(pack, setting), codegen


@intrinsic
def crop(typing_context: Any, pack: Any, reaches: Any) -> Typed:
    """`pack` without `(before, after)` elements along each axis."""
    kept = [range(before, n - after) for n, (before, after) in zip(pack.shape, static(reaches), strict=True)]

    def arrange(rows: Vectors) -> Vectors:
        return functools.reduce(lambda rows, axis: _take(rows, axis, kept[axis]), range(len(kept)), rows)

    return _rearrangement(pack, reaches, [len(indices) for indices in kept], arrange)


@intrinsic
def padded(typing_context: Any, pack: Any, reaches: Any) -> Typed:
    """`pack` with `(before, after)` zeros along each axis. They are -0, whose addition a compiler drops."""
    *outer, (before, after) = static(reaches)

    def arrange(rows: Vectors) -> Vectors:
        zeros, lanes = rows.flat[0].like(-0.0), pack.shape[-1]
        rows = np.pad(rows, outer, constant_values=zeros)
        return _each(lambda row: row.pick([lanes] * before + [*range(lanes)] + [lanes] * after, zeros), rows)

    return _rearrangement(
        pack, reaches, [n + sum(r) for n, r in zip(pack.shape, static(reaches), strict=True)], arrange
    )


def _taken(rows: Vectors, indices: Sequence[Sequence[int | None]], fill: float) -> Vectors:
    absent = rows.flat[0].like(fill)
    # The fill is put after the last element of each axis.
    lengths = (*rows.shape, absent.lanes)
    picks = [[n if index is None else index for index in own] for n, own in zip(lengths, indices, strict=True)]
    rows = np.pad(rows, (0, 1), constant_values=absent)[np.ix_(*picks[:-1])]
    return _each(lambda row: row.pick(picks[-1], absent), rows)


@intrinsic
def taken(typing_context: Any, pack: Any, selection: Any) -> Typed:
    """`selection` is `(indices, fill)`, with a list of indices for each axis. An index of None gives the fill."""
    indices, fill = static(selection)
    return _rearrangement(pack, selection, [len(own) for own in indices], lambda rows: _taken(rows, indices, fill))


@intrinsic
def stacked(typing_context: Any, upper: Any, lower: Any) -> Typed:
    """Two packs joined along their first axis."""
    result = upper.reshaped((upper.shape[0] + lower.shape[0], *upper.shape[1:]))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        parts = upper.unpack(builder, arguments[0]), lower.unpack(builder, arguments[1])
        return result.assemble(builder, np.concatenate(parts))

    return result(upper, lower), codegen


@intrinsic
def sheared(typing_context: Any, pack: Any, spans: Any) -> Typed:
    """From each row of `pack`, its own range of lanes."""

    def arrange(rows: Vectors) -> Vectors:
        return [row.pick(span) for row, span in zip(rows, static(spans), strict=True)]

    return _rearrangement(pack, spans, (pack.shape[0], len(static(spans)[0])), arrange)


@intrinsic
def windows(typing_context: Any, pack: Any, sliding: Any) -> Typed:
    """Every shift of a sliding window, along a new first axis. `sliding` gives `(size, step)` for each axis."""
    sizes, steps = zip(*static(sliding), strict=True)
    counts = [(n - size) // step + 1 for n, size, step in zip(pack.shape, sizes, steps, strict=True)]

    def shifted(rows: Vectors, shifts: tuple[int, ...]) -> Vectors:
        for axis, (shift, count, step) in enumerate(zip(shifts, counts, steps, strict=True)):
            rows = _take(rows, axis, range(shift, shift + count * step, step))
        return rows

    def arrange(rows: Vectors) -> Vectors:
        return np.stack([shifted(rows, shifts) for shifts in itertools.product(*map(range, sizes))])

    return _rearrangement(pack, sliding, [math.prod(sizes), *counts], arrange)


@intrinsic
def sent_to_first(typing_context: Any, masks: Any, pack: Any, sliding: Any, start: Any) -> Typed:
    """The adjoint of taking from `windows` the first layer whose mask holds, or else the last.

    Each element sums the values in `pack` of those windows that took it. For windows along the first axis, `start`
    may hold earlier sums of the `size - 1` first rows, which are in no window's last layer.
    """
    sizes, steps = zip(*static(sliding), strict=True)
    result = pack.reshaped([(n - 1) * step + size for n, size, step in zip(pack.shape, sizes, steps, strict=True)])

    def spread(rows: Vectors, shifts: tuple[int, ...]) -> Vectors:
        places = zip(shifts, steps, pack.shape, result.shape, strict=True)
        numbers = [({shift + n * step: n for n in range(count)}, length) for shift, step, count, length in places]
        return np.ravel(_taken(rows, [[found.get(at) for at in range(length)] for found, length in numbers], 0))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        tests, left = masks.unpack(builder, arguments[0]), [pack.unpack(builder, arguments[1])]
        # A value that is taken leaves a zero for the later layers. That is cheaper than combining their masks.
        for takes in tests[:-1]:
            left.append(_each(lambda row, mask: row.unless(mask, 0.0), left[-1], takes))
        *earlier, last = itertools.product(*map(range, sizes))
        sums = spread(left[-1], last)
        if isinstance(start, Pack):
            carried = np.ravel(start.unpack(builder, arguments[3]))
            sums[: len(carried)] = carried
        for shifts, takes, rows in zip(earlier, tests, left, strict=False):
            parts = zip(sums, spread(takes, shifts), spread(rows, shifts), strict=True)
            sums = [total.unless(mask, total + row) for total, mask, row in parts]
        return result.assemble(builder, sums)

    return result(masks, pack, sliding, start), codegen


def _sums_of_runs(terms: Vectors, size: int) -> Vectors:
    """Two neighbouring runs of odd size share all but their ends, and that middle is a shorter run of pairs."""
    count = len(terms) - size + 1
    if size == 1:
        return list(terms)
    if size % 2 == 0:
        return [shorter + terms[n + size - 1] for n, shorter in enumerate(_sums_of_runs(terms[:-1], size - 1))]
    middles = _sums_of_runs(list(map(operator.add, terms[1::2], terms[2::2])), size // 2)
    return [middles[n // 2] + terms[n + (size - 1) * (n % 2)] for n in range(count)]


def _sums_along_lanes(row: Vector, size: int) -> Vector:
    if size == 1:
        return row
    if isinstance(hardware(), GPUHardware):  # a lane is a register of its own there
        sums = _sums_of_runs([row.pick([lane]) for lane in range(row.lanes)], size)
        return row.like(vector_of(row.builder, [lanes_of(row.builder, total.value)[0] for total in sums]))
    half, count = size // 2, row.lanes - size + 1
    halves = _sums_along_lanes(row, half)
    total = halves.pick(range(count)) + halves.pick(range(half, half + count))
    return total + row.pick(range(size - 1, row.lanes)) if size % 2 else total


@intrinsic
def window_sums(typing_context: Any, pack: Any, reaches: Any) -> Typed:
    """The sum of each window. Neighbours share partial sums, but nothing is subtracted, so nothing cancels."""
    sizes = [before + 1 + after for before, after in static(reaches)]

    def arrange(rows: Vectors) -> Vectors:
        for axis, size in enumerate(sizes[:-1]):
            rows = np.apply_along_axis(_sums_of_runs, axis, rows, size)
        return _each(lambda row: _sums_along_lanes(row, sizes[-1]), rows)

    return _rearrangement(pack, reaches, [n - size + 1 for n, size in zip(pack.shape, sizes, strict=True)], arrange)


@intrinsic
def transposed(typing_context: Any, pack: Any, shape: Any) -> Typed:
    """A pack of rows and lanes with the two exchanged, then read in C order as `shape`."""

    def arrange(rows: Vectors) -> Vectors:
        builder = rows.flat[0].builder
        scalars = [
            lane for lanes in zip(*(lanes_of(builder, r.value) for r in rows.flat), strict=True) for lane in lanes
        ]
        width = static(shape)[-1]
        return [Vector(builder, vector_of(builder, scalars[at : at + width])) for at in range(0, len(scalars), width)]

    return _rearrangement(pack, shape, static(shape), arrange)


@intrinsic
def reshaped(typing_context: Any, pack: Any, shape: Any) -> Typed:
    """The same rows under other leading axes."""
    return _rearrangement(pack, shape, static(shape), lambda rows: rows)


@intrinsic
def spliced(typing_context: Any, pair: Any, lanes: Any, count: Any) -> Typed:
    """A row of `lanes` lanes: `count` times the first of `pair`'s two lanes, then the second."""
    width = static(lanes)
    result = pair.reshaped((width,))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        row, count = pair.unpack(builder, arguments[0]).item(), arguments[2]
        count = builder.trunc(builder.select(builder.icmp_signed("<", count, I64(width)), count, I64(width)), I32)
        counts = Vector.repeating(builder, count, width).value
        is_first = builder.icmp_signed("<", counts.type([I32(lane) for lane in range(width)]), counts)
        return result.assemble(builder, [row.pick([1] * width).unless(row.like(is_first), row.pick([0] * width))])

    return result(pair, lanes, types.int64), codegen


@intrinsic
def filled(typing_context: Any, tile: Any, pointer: Any, value: Any) -> Typed:
    """A pack like one loaded from `pointer`, with the scalar `value` everywhere."""
    result: Pack = pointer.pack(static(tile).shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        scalar = context.cast(builder, arguments[2], value, getattr(types, result.precision))
        row = Vector.repeating(builder, scalar, result.shape[-1])
        return result.assemble(builder, [row] * math.prod(result.shape[:-1]))

    return result(tile, pointer, value), codegen


@intrinsic
def only(typing_context: Any, pack: Any) -> Typed:
    """The one element of a pack, as a scalar."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return lanes_of(builder, pack.unpack(builder, arguments[0]).item().value)[0]

    return getattr(types, pack.precision)(pack), codegen
