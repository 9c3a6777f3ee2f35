"""From a work-item's number to its place in an array. Most results are int64, and no division is a real one."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from .hardware import I32, I64, Value, hardware
from .packs import Typed, static


def entries(builder: Any, aggregate: Value) -> list[Value]:
    return [builder.extract_value(aggregate, index) for index in range(len(aggregate.type.elements))]


def widened(builder: Any, index: Value) -> Value:
    return builder.sext(index, I64) if index.type == I32 else index


def indices(builder: Any, aggregate: Value) -> list[Value]:
    return [widened(builder, index) for index in entries(builder, aggregate)]


def _index_tuple(count: int) -> Any:
    return types.UniTuple(types.int64, count)


def _divide(builder: Any, index: Value, divisor: Value) -> tuple[Value, Value]:
    value, multiplier, shift = entries(builder, divisor)
    if value.type == I32:
        index = builder.trunc(index, I32)
        high = builder.trunc(
            builder.lshr(builder.mul(builder.zext(index, I64), builder.zext(multiplier, I64)), I64(32)), I32
        )
    else:
        high = hardware().multiply_high(builder, index, multiplier)
    quotient = builder.lshr(builder.add(high, index), shift)
    return widened(builder, quotient), widened(builder, builder.sub(index, builder.mul(quotient, value)))


def _unravel(builder: Any, index: Value, divisors: list[Value]) -> list[Value]:
    found: list[Value] = []
    for divisor in reversed(divisors):
        index, remainder = _divide(builder, index, divisor)
        found.insert(0, remainder)
    return [index, *found]


@intrinsic
def unravel(typing_context: Any, index: Any, divisors: Any) -> Typed:
    """The coordinates of a flat index, given a `Divisor` for the extent of each axis but the first."""
    result = _index_tuple(len(divisors) + 1)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return context.make_tuple(builder, result, _unravel(builder, arguments[0], entries(builder, arguments[1])))

    return result(types.int64, divisors), codegen


@intrinsic
def short(typing_context: Any, index: Any) -> Typed:
    """An index that is known to be small, as int32. Comparing and scaling those is cheaper on a GPU."""
    return types.int32(types.int64), lambda context, builder, signature, arguments: builder.trunc(arguments[0], I32)


@intrinsic
def dot(typing_context: Any, coordinates: Any, strides: Any) -> Typed:
    """The offset of `coordinates`, over as many axes as both have."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        offset = I64(0)
        for coordinate, stride in zip(*(indices(builder, argument) for argument in arguments), strict=False):
            offset = builder.add(offset, builder.mul(coordinate, stride))
        return offset

    return types.int64(coordinates, strides), codegen


@intrinsic
def locate(typing_context: Any, tile: Any, item: Any, grid: Any) -> Typed:
    """The place of a work-item's tile, for `load` and `store`, from the scalars of `Tile.grid`."""
    axes = static(tile).axes
    along = [types.UniTuple(grid[0], 3)] * (len(axes) - 1) + [types.UniTuple(grid[0], 2)]
    result = types.Tuple([types.int64, types.Tuple(along)])

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        outer_stride, described = entries(builder, arguments[2])
        divisors, extents, strides = zip(*(entries(builder, a) for a in entries(builder, described)), strict=True)
        outer, *tiles = _unravel(builder, arguments[1], list(divisors))
        places = []
        for axis, kind, index, extent, stride in zip(axes, along, tiles, extents, strides, strict=True):
            index = context.cast(builder, index, types.int64, grid[0])
            within_gap = builder.urem(index, index.type(axis.gap))
            position = builder.add(builder.mul(builder.sub(index, within_gap), index.type(axis.elements)), within_gap)
            places.append(context.make_tuple(builder, kind, [position, extent, stride][: len(kind)]))
        base = builder.mul(outer, widened(builder, outer_stride))
        return context.make_tuple(builder, result, [base, context.make_tuple(builder, result[1], places)])

    return result(tile, types.int64, grid), codegen


@intrinsic
def cycle(typing_context: Any, count: Any, first: Any, phase: Any, repeats: Any, period: Any) -> Typed:
    """`count` indices from `first` on, each taken `repeats` times (the first `phase` fewer), wrapping at `period`."""
    result = _index_tuple(static(count))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        index, taken, limit, end = (context.cast(builder, a, types.int64, period) for a in arguments[1:])
        zero, one = index.type(0), index.type(1)
        found = []
        for _ in range(len(result)):
            found.append(widened(builder, index))
            taken = builder.add(taken, one)
            moves_on = builder.icmp_signed("==", taken, limit)
            taken = builder.select(moves_on, zero, taken)
            index = builder.add(index, builder.zext(moves_on, index.type))
            index = builder.select(builder.icmp_signed("==", index, end), zero, index)
        return context.make_tuple(builder, result, found)

    return result(count, *[types.int64] * 4), codegen
