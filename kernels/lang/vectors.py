"""One LLVM vector with Python's operators, for writing the intrinsics that packs are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from .hardware import F64, I32, I64, Value, hardware, lanes_of, splat, vector_of


class Vector:
    """`low_precision` marks values on their way to 16 bits, for which cheaper approximations are exact enough."""

    def __init__(self, builder: Any, value: Value, low_precision: bool = False) -> None:
        self.builder, self.value, self.low_precision = builder, value, low_precision
        self.lanes: int = value.type.count
        self.is_double: bool = value.type.element == F64
        self.is_integer = isinstance(value.type.element, ir.IntType)

    @classmethod
    def repeating(cls, builder: Any, scalar: Value, lanes: int) -> Vector:
        return cls(builder, vector_of(builder, [scalar])).pick([0] * lanes)

    def like(self, value: Value | Vector | float) -> Vector:
        if isinstance(value, Vector):
            return value
        if isinstance(value, float | int):
            value = splat(self.value.type.element, self.lanes, value)
        return Vector(self.builder, value, self.low_precision)

    def _binary(self, name: str, other: Vector | float) -> Vector:
        operands = self.value, self.like(other).value
        if self.is_integer:
            return self.like(getattr(self.builder, name)(*operands))
        return self.like(getattr(self.builder, f"f{name}")(*operands, flags=("contract",)))

    def __add__(self, other: Vector | float) -> Vector:
        return self._binary("add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._binary("sub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._binary("mul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._binary("div", other)

    def __neg__(self) -> Vector:
        return self.like(0 if self.is_integer else -0.0) - self

    def __and__(self, other: Vector) -> Vector:
        return self._binary("and_", other)

    def __or__(self, other: Vector) -> Vector:
        return self._binary("or_", other)

    def maximum(self, other: Vector) -> Vector:
        """NaN if either is."""
        if self.is_integer:
            return other.unless(self > other, self)
        if (found := hardware().maximum(self.builder, self.value, other.value)) is not None:
            return self.like(found)
        return other.unless((self > other) | self.compare("!=", self), self)

    def minimum(self, other: Vector) -> Vector:
        return other.unless(self < other, self) if self.is_integer else -(-self).maximum(-other)

    def __abs__(self) -> Vector:
        return self.llvm("fabs")

    def compare(self, relation: str, other: Vector | float) -> Vector:
        """A mask. As in Python, only "!=" holds for NaN."""
        method = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        method = self.builder.icmp_signed if self.is_integer else method
        return self.like(method(relation, self.value, self.like(other).value))

    def __lt__(self, other: Vector | float) -> Vector:
        return self.compare("<", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self.compare(">", other)

    def unless(self, mask: Vector, other: Vector | float) -> Vector:
        """`other` where `mask` holds, else this."""
        return self.like(self.builder.select(mask.value, self.like(other).value, self.value))

    def llvm(self, name: str, *others: Vector | float) -> Vector:
        values = (self.like(other).value for other in others)
        return self.like(hardware().llvm_function(self.builder, name, self.value, *values))

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        return self.llvm("fma", factor, addend)

    def polynomial(self, coefficients: Sequence[float]) -> Vector:
        """Lowest degree first."""
        total = self.like(float(coefficients[-1]))
        for coefficient in reversed(coefficients[:-1]):
            total = total * self + float(coefficient)
        return total

    def approximated(self, name: str) -> Vector | None:
        """The result of the hardware's instruction, if it has one."""
        instruction = None if self.is_double else hardware().approximation(name)
        if instruction is None:
            return None
        results = [instruction(self.builder, lane) for lane in lanes_of(self.builder, self.value)]
        return self.like(vector_of(self.builder, results))

    def pick(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """These lanes, of this row followed by an equally long `other`."""
        indices = ir.Constant(ir.VectorType(I32, len(lanes)), [I32(lane) for lane in lanes])
        return self.like(self.builder.shuffle_vector(self.value, (other or self).value, indices))

    def followed_by(self, other: Vector) -> Vector:
        width = max(self.lanes, other.lanes)
        first, second = (row.pick([min(lane, row.lanes - 1) for lane in range(width)]) for row in (self, other))
        return first.pick([*range(self.lanes), *range(width, width + other.lanes)], second)

    def converted(self, element: Any) -> Vector:
        if self.value.type.element == element:
            return self
        if isinstance(element, ir.IntType):
            name = "fptosi" if not self.is_integer else "sext" if element == I64 else "trunc"
        else:
            name = "sitofp" if self.is_integer else "fpext" if element == F64 else "fptrunc"
        return self.like(getattr(self.builder, name)(self.value, ir.VectorType(element, self.lanes)))
