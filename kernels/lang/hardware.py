"""The few operations that a target may spell in its own way. The defaults are portable LLVM."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from .launch import WIDEST_BYTES

Value = Any
"""An LLVM value."""
I16, I32, I64, F32, F64 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
TRUE = ir.IntType(1)(1)
_READ_DATA_AND_KEEP_IT = I32(0), I32(3), I32(1)


def splat(kind: Any, lanes: int, number: float) -> Value:
    return ir.Constant(ir.VectorType(kind, lanes), [ir.Constant(kind, number)] * lanes)


def lanes_of(builder: Any, vector: Value) -> list[Value]:
    return [builder.extract_element(vector, I32(lane)) for lane in range(vector.type.count)]


def vector_of(builder: Any, scalars: list[Value]) -> Value:
    vector = ir.Constant(ir.VectorType(scalars[0].type, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, I32(lane))
    return vector


def call(builder: Any, name: str, result: Any, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def type_suffix(kind: Any) -> str:
    """How an overloaded LLVM intrinsic names a type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{type_suffix(kind.element)}"
    return {"float": "f32", "double": "f64"}.get(str(kind), str(kind))


class Hardware:
    address_space = local_address_space = 0
    has_masked_accesses = False
    """Whether `llvm.masked.load` and `llvm.masked.store` are worth using."""

    def approximation(self, name: str) -> Callable[[Any, Value], Value] | None:
        """The instruction, if any, for "exp2", "log2", "rsqrt", "sqrt" or "reciprocal" of one float32.

        It may be off by two ulps, and may take a subnormal argument or result for 0.
        """
        return None

    def maximum(self, builder: Any, a: Value, b: Value) -> Value:
        """Of two vectors of floats, if an instruction for it keeps NaN. Otherwise None."""
        return None

    def power_of_two(self, builder: Any, exponents: Value) -> tuple[Value, Callable[[Value], Value]] | None:
        """If instructions exist for it: the exponents' distances from whole numbers, and a function that multiplies
        a vector by 2 to those whole numbers.
        """
        return None

    def llvm_function(self, builder: Any, name: str, *vectors: Value) -> Value:
        """`llvm.fma`, `llvm.fabs` or `llvm.sqrt`."""
        return call(builder, f"llvm.{name}.{type_suffix(vectors[0].type)}", vectors[0].type, *vectors)

    def opaque(self, builder: Any, address: Value) -> Value:
        """The same integer, hidden from a compiler that would work it out again for each access."""
        return address

    def prefetch(self, builder: Any, address: Value) -> None:
        pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *_READ_DATA_AND_KEEP_IT)

    def local_memory(self, builder: Any, kind: Any) -> Value:
        """A pointer to a new variable that a block shares. On a CPU one work-item stands for the block."""
        with builder.goto_entry_block():
            variable = builder.alloca(kind)
        variable.align = WIDEST_BYTES
        return variable

    def multiply_high(self, builder: Any, a: Value, b: Value) -> Value:
        """The upper half of the product of two unsigned 64-bit integers."""
        wide = ir.IntType(128)
        return builder.trunc(builder.lshr(builder.mul(builder.zext(a, wide), builder.zext(b, wide)), wide(64)), I64)

    def widen(self, builder: Any, dtype: str, stored: Value, lanes: int) -> Value:
        """float32 lanes from 16-bit ones, which come as a vector of 16-bit or 32-bit words. One alone has a word."""
        floats = ir.VectorType(F32, lanes)
        stored = builder.trunc(stored, ir.VectorType(I16, 1)) if lanes == 1 else stored
        if dtype == "float16":
            return builder.fpext(builder.bitcast(stored, ir.VectorType(ir.HalfType(), lanes)), floats)
        words = builder.zext(builder.bitcast(stored, ir.VectorType(I16, lanes)), ir.VectorType(I32, lanes))
        return builder.bitcast(builder.shl(words, splat(I32, lanes, 16)), floats)

    def narrow(self, builder: Any, dtype: str, floats: Value) -> Value:
        """float32 lanes rounded to the nearest 16-bit ones, as any vector with that many bits."""
        lanes = floats.type.count
        if dtype == "float16":
            return builder.fptrunc(floats, ir.VectorType(ir.HalfType(), lanes))
        bits, shift = builder.bitcast(floats, ir.VectorType(I32, lanes)), splat(I32, lanes, 16)
        odd = builder.and_(builder.lshr(bits, shift), splat(I32, lanes, 1))
        rounded = builder.lshr(builder.add(builder.add(bits, splat(I32, lanes, 0x7FFF)), odd), shift)
        # Rounding could carry a NaN's payload into the exponent and the sign.
        rounded = builder.select(builder.fcmp_unordered("uno", floats, floats), splat(I32, lanes, 0x7FC0), rounded)
        return builder.trunc(rounded, ir.VectorType(I16, lanes))

    def truncate_to_bfloat16(self, builder: Any, floats: Value) -> Value:
        lanes = floats.type.count
        bits = builder.bitcast(floats, ir.VectorType(I32, lanes))
        return builder.trunc(builder.lshr(bits, splat(I32, lanes, 16)), ir.VectorType(I16, lanes))


class GPUHardware(Hardware, ABC):
    """What LLVM needs to know to make a function a kernel of this GPU."""

    address_space, local_address_space = 1, 3
    stack_address_space = 0
    triple: str
    calling_convention: str
    kernel_attributes: tuple[str, ...]
    features = ""
    block_index: str
    thread_index: str
    """The intrinsics that give a work-item its block in the grid, and its place in that block."""
    wave: int
    """The work-items that run in lockstep."""

    def prefetch(self, builder: Any, address: Value) -> None:
        """AMD's GPUs have no instruction for it."""

    def local_memory(self, builder: Any, kind: Any) -> Value:
        name = builder.module.get_unique_name("local")
        variable = ir.GlobalVariable(builder.module, kind, name, self.local_address_space)
        variable.linkage, variable.initializer = "internal", ir.Constant(kind, ir.Undefined)
        variable.align = WIDEST_BYTES
        return variable

    @abstractmethod
    def exchange(self, builder: Any, word: Value, lane: Value, distance: int) -> Value:
        """The 32-bit word of the work-item whose place in the wave is `lane ^ distance`."""

    @abstractmethod
    def barrier(self, builder: Any) -> None:
        """Waits for the whole block, and for its stores to local memory."""


_active: list[Hardware] = []


def hardware() -> Hardware:
    return _active[-1]


@contextlib.contextmanager
def compiling_for(target: Hardware) -> Iterator[None]:
    """Callers hold a lock, as Numba's own compiler does."""
    _active.append(target)
    try:
        yield
    finally:
        _active.pop()
