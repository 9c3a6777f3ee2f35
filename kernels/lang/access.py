"""Emits the loads and stores of a tile: as wide as its alignment allows, and never outside its bounds."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .hardware import I16, I32, I64, TRUE, Value, call, hardware, lanes_of, splat, type_suffix, vector_of
from .indexing import widened
from .launch import WIDEST_BYTES
from .packs import ELEMENTS, Pointer
from .tiles import Axis, Tile
from .vectors import Vector

_BYTE = ir.IntType(8)
_MASKED_LANES = 16
_FAR = 1 << 30
_PAGE_BYTES, _CACHE_LINE_BYTES = 4096, 64


class Bounds(NamedTuple):
    """The offsets from a tile's position that lie inside the array: low <= offset < high."""

    low: Value
    high: Value

    @classmethod
    def around(cls, builder: Any, position: Value, extent: Value) -> Bounds:
        if extent.type == I32:
            position = position if position.type == I32 else builder.trunc(position, I32)
            return cls(builder.neg(position), builder.sub(extent, position))
        position = widened(builder, position)

        # Offsets are small, so saturating once makes each later test one 32-bit comparison.
        def saturated(value: Value) -> Value:
            value = builder.select(builder.icmp_signed("<", value, I64(_FAR)), value, I64(_FAR))
            return builder.trunc(builder.select(builder.icmp_signed(">", value, I64(-_FAR)), value, I64(-_FAR)), I32)

        return cls(saturated(builder.neg(position)), saturated(builder.sub(extent, position)))

    def hold(self, builder: Any, axis: Axis, offset: int) -> Value:
        if axis.is_whole or 0 <= offset < axis.inside * axis.gap:
            return TRUE
        above = builder.icmp_signed("<=", self.low, I32(offset)) if offset < 0 or axis.may_start_outside else TRUE
        below = builder.icmp_signed(">", self.high, I32(offset)) if offset > 0 or axis.may_start_outside else TRUE
        return builder.and_(above, below)


class Line(NamedTuple):
    """One row of a tile."""

    origin: Value
    shift: Value
    """The row's offset from the origin. It is the same in all work-items, which saves a GPU instructions."""
    exists: Value
    bounds: Bounds


def guarded(builder: Any, condition: Value, emit: Callable[[], list[Value]], otherwise: Any = None) -> list[Value]:
    """The values of `emit()` if `condition` holds; else those of `otherwise()`, by default zeros."""
    results: list[tuple[list[Value], Any]] = []
    with builder.if_else(condition) as branches:
        for branch, produce in zip(branches, (emit, otherwise), strict=True):
            with branch:
                values = produce() if produce else [ir.Constant(value.type, None) for value in results[0][0]]
                results.append((values, builder.block))
    merged = [builder.phi(value.type) for value in results[0][0]]
    for values, block in results:
        for phi, value in zip(merged, values, strict=True):
            phi.add_incoming(value, block)
    return merged


class Access:
    """The accesses of one tile through one pointer. Vectors are cut into pieces, each one instruction."""

    def __init__(self, builder: Any, tile: Tile, kind: Pointer, address: Value, lane_stride: Value = None) -> None:
        self.builder, self.kind, self.address, self.lane_stride = builder, kind, address, lane_stride
        self.axis, self.ragged, self.has_shortcut = tile.axes[-1], tile.ragged, tile.ragged or tile.shortcut
        self.fill, self.element, self.streams = tile.fill, ELEMENTS[kind.precision], tile.streams
        is_spread = self.axis.gap > 1 or lane_stride is not None
        self.is_masked = tile.ragged and hardware().has_masked_accesses and not is_spread
        self.chunk = 1 if is_spread or self.is_masked else min(tile.chunk, WIDEST_BYTES // kind.itemsize)
        self.loads_words = kind.itemsize == 2 and not self.is_masked and (self.chunk == 1 or not self.ragged)
        """Whether a lone 16-bit element is kept in a word of its own, as a load leaves it in a register."""
        self.pieces = self._cut()
        """(first lane, lanes) pairs; they may cover a few lanes more than the row has."""

    def _cut(self) -> list[tuple[int, int]]:
        axis, chunk = self.axis, self.chunk
        if self.is_masked:  # in powers of two, since LLVM takes any other vector apart at a branch
            length = axis.length
            if axis.before or axis.after:  # such a tile is only loaded, and one wider piece costs less than several
                length += -length % min(_MASKED_LANES, 1 << (length - 1).bit_length())
            widths = [1 << bit for bit in reversed(range(length.bit_length())) if length >> bit & 1]
            return list(zip(itertools.accumulate(widths, initial=-axis.before), widths, strict=False))
        if chunk == 1:
            return [(offset, 1) for offset in axis.offsets]
        pieces, stop = [], axis.elements + axis.after
        for start in range(-axis.before // chunk * chunk, stop, chunk):
            needed = min(start + chunk, stop) - max(start, -axis.before)
            width = min(1 << (needed - 1).bit_length(), chunk)
            pieces.append((start + chunk - width if start < -axis.before else start, width))
        return pieces

    def _stored_type(self, lanes: int) -> Any:
        if self.kind.itemsize != 2:
            return ir.VectorType(_BYTE if self.kind.storage == "bool" else self.element, lanes)
        # NVVM splits an access of eight 16-bit lanes, but not one of four 32-bit words.
        return ir.VectorType(I32, lanes // 2) if lanes > 1 and not self.is_masked else ir.VectorType(I16, lanes)

    def _filled(self, lanes: int) -> Value:
        """The tile's fill, as it would be stored."""
        stored = self._stored_type(lanes)
        if self.kind.itemsize != 2:
            return splat(stored.element, lanes, self.fill if "float" in self.kind.storage else int(self.fill))
        is_float16 = self.kind.storage == "float16"
        half = int(np.float16(self.fill).view("u2") if is_float16 else np.float32(self.fill).view("u4") >> 16)
        if self.loads_words and lanes == 1:
            return splat(I32, 1, half)
        return splat(stored.element, stored.count, half | half << 16 if stored.element == I32 else half)

    def origin(self, offset: Value) -> Value:
        """The address of the element at `offset`."""
        return self._moved(self.address, offset)

    def settled(self, line: Line) -> Line:
        """With its shift added to its origin, so that further addresses take one step from there."""
        return line._replace(origin=self._moved(line.origin, line.shift), shift=I64(0))

    def _moved(self, address: Value, offset: Value) -> Value:
        unit = I64(self.kind.itemsize if self.kind.whole else 1)
        moved = self.builder.add(address, self.builder.mul(offset, unit))
        # Local addresses have 32 bits, and the compiler must see their sums to work them out in as few.
        return moved if self.kind.is_local else hardware().opaque(self.builder, moved)

    def _pointer(self, line: Line, first: int, stored: Any) -> Value:
        builder = self.builder
        space = hardware().local_address_space if self.kind.is_local else hardware().address_space
        unit = ir.IntType(8 * self.kind.itemsize if self.kind.whole else 8)
        start = builder.gep(builder.inttoptr(line.origin, unit.as_pointer(space)), [line.shift])
        lane = I64(first) if self.lane_stride is None else builder.mul(I64(first), self.lane_stride)
        return builder.bitcast(builder.gep(start, [lane]), stored.as_pointer(space))

    def _transfer(self, line: Line, first: int, lanes: int, value: Value) -> list[Value]:
        """Stores `value`, or with None loads."""
        pointer = self._pointer(line, first, self._stored_type(lanes))
        alignment = self.kind.itemsize * min(lanes, self.chunk) if self.kind.whole else 1
        if value is None:
            loaded = self.builder.load(pointer, align=alignment)
            return [self.builder.zext(loaded, ir.VectorType(I32, 1)) if self.loads_words and lanes == 1 else loaded]
        self.builder.store(value, pointer, align=alignment)
        return []

    def _holds(self, line: Line, *offsets: int) -> Value:
        tests = (line.bounds.hold(self.builder, self.axis, offset) for offset in offsets)
        return functools.reduce(self.builder.and_, tests, line.exists)

    def _transfer_masked(self, line: Line, first: int, lanes: int, value: Value) -> list[Value]:
        builder, stored = self.builder, self._stored_type(lanes)
        offsets = ir.Constant(ir.VectorType(I32, lanes), [I32(first + lane) for lane in range(lanes)])
        high = builder.select(line.exists, line.bounds.high, I32(-_FAR))
        low, high = (Vector.repeating(builder, v, lanes).value for v in (line.bounds.low, high))
        mask = builder.and_(builder.icmp_signed("<=", low, offsets), builder.icmp_signed("<", offsets, high))
        pointer, name = self._pointer(line, first, stored), f"{type_suffix(stored)}.p0"
        if value is None:
            return [call(builder, f"llvm.masked.load.{name}", stored, pointer, I32(1), mask, self._filled(lanes))]
        call(builder, f"llvm.masked.store.{name}", ir.VoidType(), value, pointer, I32(1), mask)
        return []

    def _transfer_by_lanes(self, line: Line, first: int, lanes: int, value: Value) -> list[Value]:
        builder, single = self.builder, self._stored_type(1)
        parts = [None] * lanes
        if value is not None:
            unpacked = builder.bitcast(value, ir.VectorType(single.element, lanes))
            parts = [vector_of(builder, [lane]) for lane in lanes_of(builder, unpacked)]
        loaded = [v for lane, part in enumerate(parts) for v in self._transfer_inside(line, first + lane, 1, part)]
        if not loaded:
            return []
        joined = vector_of(builder, [lanes_of(builder, part)[0] for part in loaded])
        return [builder.bitcast(joined, self._stored_type(lanes))]

    def _transfer_inside(self, line: Line, first: int, lanes: int, value: Value) -> list[Value]:
        if self.is_masked:
            return self._transfer_masked(line, first, lanes, value)
        piece = (line, first, lanes, value)
        if self.ragged and lanes > 1:
            is_whole = self._holds(line, first, first + lanes - 1)
            return guarded(
                self.builder, is_whole, lambda: self._transfer(*piece), lambda: self._transfer_by_lanes(*piece)
            )
        outside = [self._filled(lanes)] if value is None else []
        return guarded(self.builder, self._holds(line, first), lambda: self._transfer(*piece), lambda: outside)

    def _ask_for_next_page(self, line: Line) -> None:
        start = self.settled(line).origin
        for distance in range(0, self.axis.elements * self.kind.itemsize, _CACHE_LINE_BYTES):
            hardware().prefetch(self.builder, self.builder.add(start, I64(_PAGE_BYTES + distance)))

    def _transfer_all(self, lines: Sequence[Line], values: Sequence[Value]) -> list[Value]:
        for line in lines if self.streams else ():
            self._ask_for_next_page(line)
        if len(self.pieces) > 1:  # a row's pieces then lie at constant distances from one address
            lines = list(map(self.settled, lines))
        work = [
            (line, *piece, v) for (line, piece), v in zip(itertools.product(lines, self.pieces), values, strict=True)
        ]

        def each(transfer: Callable[..., list[Value]]) -> Callable[[], list[Value]]:
            return lambda: [value for piece in work for value in transfer(*piece)]

        if not self.has_shortcut:
            return each(self._transfer_inside)()
        ends = self.pieces[0][0], sum(self.pieces[-1]) - 1
        # Lines ascend along every axis, so these are two opposite corners.
        all_inside = self.builder.and_(self._holds(lines[0], ends[0]), self._holds(lines[-1], ends[1]))
        return guarded(self.builder, all_inside, each(self._transfer), each(self._transfer_inside))

    def load(self, lines: Sequence[Line]) -> list[Vector]:
        # Converting only after the last load keeps all of them in flight together.
        return list(map(self.joined, self.fetch(lines)))

    def fetch(self, lines: Sequence[Line]) -> list[list[Value]]:
        """Each line's pieces as they are stored."""
        loaded = iter(self._transfer_all(lines, [None] * (len(lines) * len(self.pieces))))
        return [[next(loaded) for _ in self.pieces] for _ in lines]

    def joined(self, pieces: Sequence[Value]) -> Vector:
        """One line's row."""
        parts = [self.widen(piece, lanes) for piece, (_, lanes) in zip(pieces, self.pieces, strict=True)]
        extra = (-self.axis.before * self.axis.gap) - self.pieces[0][0]
        return functools.reduce(Vector.followed_by, parts).pick(range(extra, extra + self.axis.length))

    def load_unchecked(self, offset: Value) -> list[Value]:
        """One row's pieces as they are stored, for `widen`."""
        line = Line(self.origin(offset), I64(0), TRUE, Bounds(I32(-_FAR), I32(_FAR)))
        return [value for first, lanes in self.pieces for value in self._transfer(line, first, lanes, None)]

    def widen(self, stored: Value, lanes: int) -> Vector:
        if self.kind.itemsize == 2:
            if lanes == 1 and stored.type.element == I16:
                stored = self.builder.zext(stored, ir.VectorType(I32, 1))
            stored = hardware().widen(self.builder, self.kind.storage, stored, lanes)
        row = Vector(self.builder, stored)
        if self.kind.storage == "bool":
            return row.like(self.builder.uitofp(row.compare("!=", 0).value, ir.VectorType(self.element, lanes)))
        return row

    def _as_plain_bits(self, number: Value) -> Value:
        """Asked for the low byte of a float that it has just computed, CUDA 13's ptxas stores its value instead."""
        builder, bits = self.builder, ir.IntType(8 * self.kind.itemsize)
        return builder.trunc(hardware().opaque(builder, builder.zext(builder.bitcast(number, bits), I64)), bits)

    def store(self, lines: Sequence[Line], rows: Sequence[Vector]) -> None:
        values = []
        for row, (first, lanes) in itertools.product(rows, self.pieces):
            part = row.pick(range(first // self.axis.gap, first // self.axis.gap + lanes))
            value = part.converted(self.element).value
            if self.kind.storage == "bool":
                value = self.builder.zext(part.compare("!=", 0).value, self._stored_type(lanes))
            elif self.kind.storage == "bfloat16" and not self.kind.rounds:
                value = hardware().truncate_to_bfloat16(self.builder, value)
            elif self.kind.itemsize == 2:
                value = hardware().narrow(self.builder, self.kind.storage, value)
            if not self.kind.whole:
                value = self._as_plain_bits(value)
            values.append(self.builder.bitcast(value, self._stored_type(lanes)))
        self._transfer_all(lines, values)
