"""Work-items that cooperate. A kernel for a static `Group` has this form:

    first, stop = members(group, item)
    for member in range(first, stop):
        total = total + (the share of `member`)
    total = group_sum(group, item, total)
    if is_leader(group, item):
        (store the total at the place of `group_number(group, item)`)

On a GPU each work-item is one member, and the sum goes through the wave's lanes and then through local memory.
On a CPU the leader takes every member in turn, so that its total is complete already. Either way every member then
has the group's result, which has the same bits in every run.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .hardware import I32, I64, GPUHardware, Value, hardware, lanes_of, vector_of
from .indexing import entries
from .packs import Typed, static
from .reductions import COMBINATIONS, Combine
from .tiles import Group
from .vectors import Vector


def _shift(power_of_two: int) -> Value:
    return I64(power_of_two.bit_length() - 1)


def _member(builder: Any, group: Group, item: Value) -> Value:
    return builder.and_(builder.lshr(item, _shift(group.gap)), I64(group.size - 1))


@intrinsic
def group_number(typing_context: Any, group: Any, item: Any) -> Typed:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        own, item = static(group), arguments[1]
        earlier = builder.shl(builder.lshr(item, _shift(own.span)), _shift(own.gap))
        return builder.or_(earlier, builder.and_(item, I64(own.gap - 1)))

    return types.int64(group, types.int64), codegen


@intrinsic
def is_leader(typing_context: Any, group: Any, item: Any) -> Typed:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return builder.icmp_signed("==", _member(builder, static(group), arguments[1]), I64(0))

    return types.boolean(group, types.int64), codegen


@intrinsic
def members(typing_context: Any, group: Any, item: Any) -> Typed:
    """The range of the members whose work this work-item does."""
    result = types.UniTuple(types.int64, 2)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        own = _member(builder, static(group), arguments[1])
        if isinstance(hardware(), GPUHardware):
            return context.make_tuple(builder, result, [own, builder.add(own, I64(1))])
        stop = builder.select(builder.icmp_signed("==", own, I64(0)), I64(static(group).size), I64(0))
        return context.make_tuple(builder, result, [I64(0), stop])

    return result(group, types.int64), codegen


@intrinsic
def shared_range(typing_context: Any, group: Any, item: Any, count: Any) -> Typed:
    """The first, stop and step of this work-item's share of `count` turns, which the members take in rotation."""
    result = types.UniTuple(types.int64, 3)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        own = _member(builder, static(group), arguments[1])
        if isinstance(hardware(), GPUHardware):
            return context.make_tuple(builder, result, [own, arguments[2], I64(static(group).size)])
        stop = builder.select(builder.icmp_signed("==", own, I64(0)), arguments[2], I64(0))
        return context.make_tuple(builder, result, [I64(0), stop, I64(1)])

    return result(group, types.int64, types.int64), codegen


def _within_wave(gpu: GPUHardware, group: Group, place: Value, row: Vector, combine: Combine) -> Vector:
    builder, distance = row.builder, group.gap
    words = ir.VectorType(I32, row.lanes * (2 if row.value.type.element in (I64, ir.DoubleType()) else 1))
    lane = builder.and_(place, I32(gpu.wave - 1))
    while distance < min(group.span, gpu.wave):
        own = lanes_of(builder, builder.bitcast(row.value, words))
        theirs = vector_of(builder, [gpu.exchange(builder, word, lane, distance) for word in own])
        row, distance = combine(row, row.like(builder.bitcast(theirs, row.value.type))), 2 * distance
    return row


def _across_waves(gpu: GPUHardware, group: Group, place: Value, rows: list[Vector], combine: Combine) -> list[Vector]:
    """Each wave leaves its results in local memory, and every member then combines all of them in one order."""
    builder, waves = rows[0].builder, group.span // gpu.wave
    shelves = ir.ArrayType(ir.ArrayType(rows[0].value.type, group.gap), waves * len(rows))
    memory = gpu.local_memory(builder, shelves)
    column = builder.and_(place, I32(group.gap - 1))

    def slot(row: int, wave: Value) -> Value:
        return builder.gep(memory, [I32(0), builder.add(I32(row * waves), wave), column])

    with builder.if_then(builder.icmp_signed("==", builder.and_(place, I32(gpu.wave - 1)), column)):
        for number, row in enumerate(rows):
            builder.store(row.value, slot(number, builder.udiv(place, I32(gpu.wave))))
    gpu.barrier(builder)
    combined = [
        functools.reduce(combine, [row.like(builder.load(slot(number, I32(wave)))) for wave in range(waves)])
        for number, row in enumerate(rows)
    ]
    gpu.barrier(builder)  # or a quick wave could overwrite them, in a loop's next turn
    return combined


def _over_group(combine: Combine) -> Any:
    @intrinsic
    def reduce(typing_context: Any, group: Any, item: Any, given: Any) -> Typed:
        """Takes a pack, or a tuple of like ones, which then share the waiting."""
        is_tuple = isinstance(given, types.BaseTuple)
        packs = list(given) if is_tuple else [given]

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            own, gpu = static(group), hardware()
            if not isinstance(gpu, GPUHardware):
                return arguments[2]
            place = builder.and_(builder.trunc(arguments[1], I32), I32(max(own.span, gpu.wave) - 1))
            values = entries(builder, arguments[2]) if is_tuple else [arguments[2]]
            rows = [row for pack, value in zip(packs, values, strict=True) for row in pack.unpack(builder, value).flat]
            rows = [_within_wave(gpu, own, place, row, combine) for row in rows]
            rows = _across_waves(gpu, own, place, rows, combine) if own.span > gpu.wave else rows
            each = len(rows) // len(packs)
            results = [pack.assemble(builder, rows[n * each : (n + 1) * each]) for n, pack in enumerate(packs)]
            return context.make_tuple(builder, given, results) if is_tuple else results[0]

        return given(group, types.int64, given), codegen

    return reduce


group_sum, group_product, group_maximum, group_minimum = map(_over_group, COMBINATIONS)
