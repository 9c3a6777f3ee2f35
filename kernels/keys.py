"""A *key* is an integer with a 16-bit element's value in its high bits, and its position in the low ones.

The highest key in a window is that of its first maximum, so ties, NaN and padding need no tests of their own.
"""

from typing import Any

from numba.extending import intrinsic

from .images import along
from .lang.hardware import I32, splat
from .lang.hints import Scalars
from .lang.packs import Pack, Static, Typed, inlined, integers, where
from .lang.vectors import Vector

_POSITIONS = 1 << 13
"""float16 leaves so many free in the bits of a float32. They cover a strip of 500 rows and 15 columns."""
_INFINITY, _SIGN = 0x7F800000, -(1 << 31)


def _ordered(row: Vector) -> Vector:
    bits = row.like(row.builder.bitcast(row.value, splat(I32, row.lanes, 0).type))
    size_with_sign = bits.like(row.builder.xor(bits.unless(bits < 0, -bits).value, (bits & bits.like(_SIGN)).value))
    # With -Inf as the lowest integer, a negative NaN wraps round. So every NaN lies beyond +Inf.
    return (size_with_sign + (_SIGN + _INFINITY)).minimum(bits.like(_SIGN + 2 * _INFINITY + _POSITIONS))


@intrinsic
def _high_bits(typing_context: Any, pack: Any) -> Typed:
    """Multiples of `_POSITIONS` in the order of 16-bit values. Both zeros are equal, and NaN is highest."""
    result = Pack("int32", pack.shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return result.assemble(builder, list(map(_ordered, pack.unpack(builder, arguments[0]).flat)))

    return result(pack), codegen


def key_maker(rows: Static) -> Any:
    """A function that gives the keys of the values at a place. Positions count down to the row `end`.

    Padding after the array loses ties like any later element, and that before it gets no position.
    """
    tile, width = rows.value, rows.value.shape[1]
    tops, lefts = (along(axis, tile, tile.axes[axis].offsets) for axis in (0, 1))
    countdown = along(1, tile, range(width, 0, -1))

    @inlined
    def keys(values: Any, place: Scalars, end: int) -> Any:
        row, is_inside = integers(tops) + place[1][0][0], integers(lefts) >= -place[1][1][0]
        of_row = where(row >= 0, (end - row) * (width + 1), 0)
        return _high_bits(values) + of_row + where(is_inside, integers(countdown), 0)

    return keys
