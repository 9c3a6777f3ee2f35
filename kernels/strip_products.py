"""The innermost step of a CPU's depthwise convolutions: products with a strip of x.

A strip is a few vectors: of neighbouring columns if channels are in the lanes, and of rows if columns are. So the taps
along a strip meet whole vectors, and need no shuffles. Each vector is loaded, used for all its products and dropped,
which leaves the registers to the sums. One that is padding is skipped.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .lang.access import Access, Bounds, guarded
from .lang.hardware import I16, I32, I64, Value, call, type_suffix
from .lang.indexing import indices
from .lang.packs import Typed
from .lang.tiles import Axis, Tile
from .lang.vectors import Vector

CACHE_LINE = 16
"""Elements, for the hints that go with strips."""


class Term(NamedTuple):
    offset: int
    """Of a vector of x, along the strip."""
    factor: int
    total: int
    """Which vector of the factors it is multiplied by, and to which of the sums that is added."""


def _lanes_inside(builder: Any, first: Value, extent: Value, lanes: int) -> Value:
    """A mask from sign bits, which x86 takes as they are. LLVM would repeat a comparison before each load."""
    low, high = (Vector.repeating(builder, bound, lanes) for bound in Bounds.around(builder, first, extent))
    offsets = low.like(low.value.type([I32(lane) for lane in range(lanes)]))
    return (((low - offsets - 1) & (offsets - high)) < 0).value


def _load(access: Access, offset: Value, mask: Value) -> Vector:
    if mask is None:
        return access.joined(access.load_unchecked(offset))
    builder, lanes = access.builder, mask.type.count
    stored = ir.VectorType(I16 if access.kind.itemsize == 2 else access.element, lanes)
    arguments = builder.inttoptr(access.origin(offset), stored.as_pointer()), I32(1), mask, stored(None)
    return access.widen(call(builder, f"llvm.masked.load.{type_suffix(stored)}.p0", stored, *arguments), lanes)


def strip_adder(products: Iterable[Term], picks: Sequence[int], *, has_borders: bool) -> Any:
    """An intrinsic of the sums, x, a place in x and the factors. Each lane takes the element that `picks` names.

    The place is an offset; the position, extent and stride along the strip; and the position and extent of the lanes.
    Without `has_borders`, all lanes must lie inside.
    """
    by_offset: dict[int, list[Term]] = {}
    for product in sorted(products):
        by_offset.setdefault(product.offset, []).append(product)
    lanes, vector = len(picks), Tile((Axis(len(picks)),), ragged=True)
    starts = range(0, max(picks) + 1, lanes)  # with a stride, the picks come from several loads

    @intrinsic
    def add_products(typing_context: Any, total: Any, x: Any, place: Any, factors: Any) -> Typed:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            origin, position, extent, stride, lane, width = indices(builder, arguments[2])
            origin = builder.add(origin, builder.mul(position, stride))
            access, firsts = Access(builder, vector, x, arguments[1]), [builder.add(lane, I64(n)) for n in starts]
            others = [
                row.pick([n % row.lanes for n in range(lanes)]) for row in factors.unpack(builder, arguments[3]).flat
            ]

            def with_vector(sums: list[Value], offset: int, masks: list[Value]) -> list[Value]:
                start = builder.add(origin, builder.mul(I64(offset), stride))
                parts = [_load(access, builder.add(start, n), mask) for n, mask in zip(firsts, masks, strict=True)]
                values, sums = functools.reduce(Vector.followed_by, parts).pick(picks), sums.copy()
                for _, factor, own in by_offset[offset]:
                    sums[own] = (values * others[factor] + sums[own]).value
                return sums

            def with_strip(is_masked: bool) -> list[Value]:
                sums = [row.value for row in total.unpack(builder, arguments[0]).flat]
                masks = [_lanes_inside(builder, first, width, lanes) if is_masked else None for first in firsts]
                for offset in by_offset:
                    exists = builder.icmp_unsigned("<", builder.add(position, I64(offset)), extent)
                    sums = guarded(builder, exists, functools.partial(with_vector, sums, offset, masks), sums.copy)
                return sums

            if has_borders:
                ends = (
                    builder.icmp_unsigned("<", end, width) for end in (lane, builder.add(firsts[-1], I64(lanes - 1)))
                )
                sums = guarded(builder, builder.and_(*ends), lambda: with_strip(False), lambda: with_strip(True))
            else:
                sums = with_strip(False)
            return total.assemble(builder, [Vector(builder, value) for value in sums])

        return total(total, x, types.UniTuple(types.int64, 6), factors), codegen

    return add_products
