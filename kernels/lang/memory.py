"""Loading and storing packs. 16-bit elements are float32 in between.

A place is `(offset, axes)`, with `(position, extent, stride)` for each axis of the tile. The lanes' stride may be
left out if it is 1. Whatever lies outside `0 <= position < extent` loads as the tile's fill, and is not stored.
"""

import functools
import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .access import Access, Bounds, Line, guarded
from .hardware import I64, TRUE, GPUHardware, Value, hardware
from .indexing import entries, indices, widened
from .packs import Pack, Typed, static
from .tiles import Axis, Tile
from .vectors import Vector

SCALAR = Tile((Axis(),))


def _placed(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Access, list[Line]]:
    tile, (start, described) = static(signature.args[0]), indices(builder, arguments[2])
    if tile.contiguous:
        position, extent, width = entries(builder, entries(builder, described)[0])
        position, extent = builder.mul(builder.trunc(position, width.type), width), builder.mul(extent, width)
        run = Tile((Axis(tile.size),), tile.chunk, ragged=True, fill=tile.fill)
        access = Access(builder, run, signature.args[1], arguments[1])
        origin = access.origin(builder.add(start, widened(builder, position)))
        return access, [Line(origin, I64(0), TRUE, Bounds.around(builder, position, extent))]
    bounds: list[Bounds] = []
    strides: list[Value] = []
    for position, extent, *stride in (entries(builder, axis) for axis in entries(builder, described)):
        bounds.append(Bounds.around(builder, position, extent))
        strides.append(stride[0] if stride else None)
        start = builder.add(start, builder.mul(widened(builder, position), widened(builder, strides[-1] or I64(1))))
    choices = [
        [(builder.mul(stride.type(offset), stride), inside.hold(builder, axis, offset)) for offset in axis.offsets]
        for axis, inside, stride in zip(tile.axes[:-1], bounds, strides, strict=False)
    ]
    access = Access(builder, tile, signature.args[1], arguments[1], strides[-1] and widened(builder, strides[-1]))
    origin = access.origin(start)
    lines = [Line(origin, I64(0), TRUE, bounds[-1])]
    for number, along in enumerate(choices):
        lines = [
            Line(line.origin, widened(builder, shift), builder.and_(line.exists, exists), line.bounds)
            for line in (map(access.settled, lines) if number else lines)
            for shift, exists in along
        ]
    return access, lines


def _flat(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Access, list[Line]]:
    tile, (start, period, end, *base) = static(signature.args[0]), entries(builder, arguments[2])
    access, lines = Access(builder, tile, signature.args[1], arguments[1]), []
    origin = access.origin(builder.add(widened(builder, start), *base) if base else start)
    period, last = (index if base else widened(builder, index) for index in (period, end))
    for row in range(tile.axes[0].elements):
        shift = builder.mul(period.type(row), period)
        offset = builder.add(start, shift)
        tested = offset.type(0) if row < tile.whole_rows else offset
        exists = TRUE if tile.axes[1].may_start_outside else builder.icmp_signed("<", tested, last)
        lines.append(Line(origin, widened(builder, shift), exists, Bounds.around(builder, offset, end)))
    return access, lines


def _accesses(layout: Any) -> tuple[Any, Any]:
    def load(typing_context: Any, tile: Any, pointer: Any, place: Any) -> Typed:
        result = pointer.pack(static(tile).shape)

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            access, lines = layout(context, builder, signature, arguments)
            rows, lanes = access.load(lines), result.shape[-1]
            parts = [row.pick(range(first, first + lanes)) for row in rows for first in range(0, row.lanes, lanes)]
            return result.assemble(builder, parts)

        return result(tile, pointer, place), codegen

    def store(typing_context: Any, tile: Any, pointer: Any, place: Any, pack: Any) -> Typed:
        assert pack.shape == static(tile).shape, (pack, tile)

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            access, lines = layout(context, builder, signature, arguments)
            rows = pack.unpack(builder, arguments[3]).reshape(len(lines), -1)
            access.store(lines, [functools.reduce(Vector.followed_by, parts) for parts in rows])
            return context.get_dummy_value()

        return types.none(tile, pointer, place, pack), codegen

    return intrinsic(load), intrinsic(store)


load, store = _accesses(_placed)
load_flat, store_flat = _accesses(_flat)
"""For a tile of rows and lanes in a flat array. The place is `(start, distance between rows, end)`.

A fourth entry is an offset from which the start and the end count. The first three must then be `short`.
"""


def _words(tile: Any, pointer: Any) -> list[int]:
    """How many each piece of a row has."""
    assert not static(tile).ragged
    return [-(-lanes // 2) for _, lanes in Access(None, static(tile), pointer, None).pieces]


@intrinsic
def fetch(typing_context: Any, tile: Any, pointer: Any, place: Any) -> Typed:
    """The first half of `load`. Nothing waits for the memory until `arrived` takes what this gives."""
    shape, is_packed = static(tile).shape, pointer.itemsize == 2
    result = Pack("int32", (*shape[:-1], sum(_words(tile, pointer)))) if is_packed else pointer.pack(shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        access, lines = _placed(context, builder, signature, arguments)
        if not is_packed:
            return result.assemble(builder, access.load(lines))
        rows = [[Vector(builder, piece) for piece in pieces] for pieces in access.fetch(lines)]
        return result.assemble(builder, [functools.reduce(Vector.followed_by, row) for row in rows])

    return result(tile, pointer, place), codegen


@intrinsic
def arrived(typing_context: Any, tile: Any, pointer: Any, fetched: Any) -> Typed:
    result = pointer.pack(static(tile).shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        if pointer.itemsize != 2:
            return arguments[2]
        access = Access(builder, static(tile), pointer, arguments[1])
        spans = list(itertools.pairwise(itertools.accumulate(_words(tile, pointer), initial=0)))
        rows = fetched.unpack(builder, arguments[2]).flat
        return result.assemble(builder, [access.joined([row.pick(range(*at)).value for at in spans]) for row in rows])

    return result(tile, pointer, fetched), codegen


def _hint(*, is_for_gpu: bool) -> Any:
    def prefetch(typing_context: Any, tile: Any, pointer: Any, place: Any) -> Typed:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            if is_for_gpu == isinstance(hardware(), GPUHardware):
                for line in _placed(context, builder, signature, arguments)[1]:
                    address = builder.add(line.origin, builder.mul(line.shift, I64(pointer.itemsize)))
                    hardware().prefetch(builder, address)
            return context.get_dummy_value()

        return types.none(tile, pointer, place), codegen

    return intrinsic(prefetch)


prefetch_on_cpu, prefetch_on_gpu = _hint(is_for_gpu=False), _hint(is_for_gpu=True)
"""Asks the cache for the start of each row, wherever that lies. A hint that helps a CPU can double a GPU's time."""


@intrinsic
def present(typing_context: Any, pointer: Any) -> Typed:
    """Whether an optional operand was given."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return pointer.is_given(builder, arguments[0])

    return types.boolean(pointer), codegen


@intrinsic
def gather(typing_context: Any, tile: Any, pointer: Any, offsets: Any, step: Any, absent: Any) -> Typed:
    """One row: `tile`'s lanes at each of `offsets` times `step`, unchecked. A null pointer gives `absent`."""
    result = pointer.pack((len(offsets) * static(tile).size,))
    result = Pack(result.precision, result.shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        access = Access(builder, static(tile), pointer, arguments[1])
        is_given = pointer.is_given(builder, arguments[1])
        starts = [builder.mul(offset, arguments[3]) for offset in indices(builder, arguments[2])]
        stored = guarded(builder, is_given, lambda: [value for at in starts for value in access.load_unchecked(at)])
        parts = [access.widen(value, lanes) for value, (_, lanes) in zip(stored, itertools.cycle(access.pieces))]
        row = functools.reduce(Vector.followed_by, parts)
        if static(absent):
            row = row.like(builder.select(is_given, row.value, row.like(static(absent)).value))
        return result.assemble(builder, [row])

    return result(tile, pointer, offsets, types.int64, absent), codegen


@intrinsic
def read(typing_context: Any, pointer: Any, offset: Any) -> Typed:
    """One element as a plain float64, in which long sums are kept."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        access = Access(builder, SCALAR, pointer, arguments[0])
        row = access.widen(access.load_unchecked(arguments[1])[0], 1).converted(ir.DoubleType())
        return builder.extract_element(row.value, I64(0))

    return types.float64(pointer, types.int64), codegen


@intrinsic
def write(typing_context: Any, pointer: Any, offset: Any, pack: Any) -> Typed:
    """Stores a pack of one element."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        access = Access(builder, SCALAR, pointer, arguments[0])
        line = Line(access.origin(arguments[1]), I64(0), TRUE, Bounds.around(builder, I64(0), I64(1)))
        access.store([line], list(pack.unpack(builder, arguments[2]).flat))
        return context.get_dummy_value()

    return types.none(pointer, types.int64, pack), codegen
