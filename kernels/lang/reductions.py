"""Sums, products, maxima and minima within one pack: over its layers, which are its first axis, or across its lanes."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.extending import intrinsic

from .hardware import Value
from .packs import Typed, Vectors
from .vectors import Vector

Combine = Callable[[Vector, Vector], Vector]


def _columns(rows: Vectors) -> Vectors:
    """For each row of a layer, that row of every layer."""
    return rows.reshape(len(rows), -1).T


def _over_layers(combine: Combine) -> Any:
    @intrinsic
    def reduce(typing_context: Any, pack: Any) -> Typed:
        result = pack.reshaped(pack.shape[1:])

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            columns = _columns(pack.unpack(builder, arguments[0]))
            return result.assemble(builder, [functools.reduce(combine, column) for column in columns])

        return result(pack), codegen

    return reduce


def _across_lanes(combine: Combine) -> Any:
    def in_halves(row: Vector) -> Vector:
        if row.lanes == 1:
            return row
        half, odd = divmod(row.lanes, 2)
        pairs = in_halves(combine(row.pick(range(half)), row.pick(range(half, 2 * half))))
        return combine(pairs, row.pick([row.lanes - 1])) if odd else pairs

    @intrinsic
    def reduce(typing_context: Any, pack: Any) -> Typed:
        result = pack.reshaped((*pack.shape[:-1], 1))

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            return result.assemble(builder, [in_halves(row) for row in np.ravel(pack.unpack(builder, arguments[0]))])

        return result(pack), codegen

    return reduce


COMBINATIONS: tuple[Combine, ...] = (operator.add, operator.mul, Vector.maximum, Vector.minimum)
layer_sum, layer_product, layer_maximum, layer_minimum = map(_over_layers, COMBINATIONS)
lane_sum, lane_product, lane_maximum, lane_minimum = map(_across_lanes, COMBINATIONS)
"""The result has one lane."""


@intrinsic
def first_layer(typing_context: Any, masks: Any, layers: Any) -> Typed:
    """For each element, the first of `layers` whose mask holds, or else the last. `layers` may broadcast."""
    result = layers.reshaped(masks.shape[1:])

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        tests, rows = masks.unpack(builder, arguments[0]), layers.unpack(builder, arguments[1])
        chosen = []
        for own, choices in zip(_columns(tests), _columns(np.broadcast_to(rows, tests.shape)), strict=True):
            *earlier, found = (row if row.lanes > 1 else row.pick([0] * masks.shape[-1]) for row in choices)
            for mask, row in reversed(list(zip(own, earlier, strict=False))):
                found = found.unless(mask, row)
            chosen.append(found)
        return result.assemble(builder, chosen)

    return result(masks, layers), codegen


@intrinsic
def add_layers(typing_context: Any, start: Any, layers: Any) -> Typed:
    """`start` plus the sum of `layers` over their first axis, in one chain so that products fuse."""
    assert start.shape == layers.shape[1:], (start, layers)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return start.assemble(builder, sum(layers.unpack(builder, arguments[1]), start.unpack(builder, arguments[0])))

    return start(start, layers), codegen


def product_adder(of_first: Any, of_second: Any) -> Any:
    """An intrinsic of three packs, which adds to the first some products of the other two's elements.

    Both arrays broadcast to (layers, *shape of the sum), and hold flat positions, or -1 for no product.
    The lanes of one row must come from one row.
    """

    @intrinsic
    def add_products(typing_context: Any, start: Any, first: Any, second: Any) -> Typed:
        shape = np.broadcast_shapes(np.shape(of_first), np.shape(of_second), (1, *start.shape))

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            def factors(pack: Any, value: Value, positions: Any, zero: float) -> Iterator[Vector]:
                rows, lanes = np.ravel(pack.unpack(builder, value)), pack.shape[-1]

                @functools.cache
                def factor(own: tuple[int, ...]) -> Vector:
                    row: Vector = rows[max(*own, 0) // lanes]
                    return row.pick([lanes if at < 0 else at % lanes for at in own], row.like(zero))

                return map(factor, map(tuple, np.broadcast_to(positions, shape).reshape(-1, shape[-1]).tolist()))

            sums = list(np.ravel(start.unpack(builder, arguments[0])))
            # Where there is no product it is -0.0, which the compiler knows to change no sum.
            pairs = factors(first, arguments[1], of_first, -0.0), factors(second, arguments[2], of_second, 0.0)
            for number, (one, other) in enumerate(zip(*pairs, strict=True)):
                sums[number % len(sums)] += one * other
            return start.assemble(builder, sums)

        return start(start, first, second), codegen

    return add_products
