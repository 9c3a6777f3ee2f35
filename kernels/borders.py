"""Sums over the windows of a pack that runs on across the ends of rows and planes.

Whatever lies beyond a border is left out by selection, since a product with 0 would let its NaN through.
"""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from .lang.hardware import I32, Value
from .lang.packs import Typed, static
from .lang.vectors import Vector


def _constants(numbers: Any) -> Value:
    return ir.Constant(ir.VectorType(I32, len(numbers)), [I32(number) for number in numbers])


@intrinsic
def sums_along_rows(typing_context: Any, pack: Any, reach: Any, border: Any) -> Typed:
    """The sum of each window in a pack's one row, where lane `border` starts another row of the array."""
    (before, after), lanes = static(reach), pack.shape[-1]
    result = pack.reshaped((1, lanes - before - after))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        row = right = left = pack.unpack(builder, arguments[0]).item()
        start = Vector.repeating(builder, builder.trunc(arguments[2], I32), lanes).value

        def joined(own: Vector, others: Vector, side: int) -> Vector:
            is_cut = builder.icmp_signed("==", _constants([lane + (side > 0) for lane in range(lanes)]), start)
            return (own + others.pick([(lane + side) % lanes for lane in range(lanes)])).unless(row.like(is_cut), own)

        for _ in range(after):
            right = joined(row, right, 1)
        for _ in range(before - 1):
            left = joined(row, left, -1)
        total = joined(right, left, -1) if before else right
        return result.assemble(builder, [total.pick(range(before, lanes - after))])

    return result(pack, reach, border), codegen


@intrinsic
def sums_down_planes(typing_context: Any, pack: Any, reach: Any, border: Any, width: Any, plane: Any) -> Typed:
    """The sum of each column, whose rows lie `width` apart. In the middle row, lane `border` starts another plane."""
    (before, _), lanes = static(reach), pack.shape[-1]
    result = pack.reshaped((lanes,))

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        border, width, plane = arguments[2:]
        index, bits = plane.type, _constants([1 << lane for lane in range(lanes)])

        def lanes_from(first: Value) -> Value:
            first = builder.select(builder.icmp_signed("<", first, index(lanes)), first, index(lanes))
            first = builder.select(builder.icmp_signed(">", first, index(0)), first, index(0))
            return builder.shl(I32(-1), builder.trunc(first, I32))

        rows = pack.unpack(builder, arguments[0])
        total = rows[before]
        for distance, row in enumerate(rows, -before):
            if distance:
                # A lane counts if as many borders lie before it in this row as in the middle one.
                near = builder.sub(border, builder.mul(index(distance), width))
                far = lanes_from(builder.add(near, plane) if distance > 0 else builder.sub(near, plane))
                strays = builder.xor(lanes_from(border), lanes_from(near))
                strays = builder.or_(strays, far if distance > 0 else builder.not_(far))
                own_bits = builder.and_(Vector.repeating(builder, strays, lanes).value, bits)
                counts = builder.icmp_unsigned("==", own_bits, bits.type(None))
                total = total.unless(row.like(counts), total + row)
        return result.assemble(builder, [total])

    return result(pack, reach, plane, plane, plane), codegen
