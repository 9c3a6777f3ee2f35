"""The pack: a Numba type for a small array in registers. Its last axis is an LLVM vector.

Packs broadcast like NumPy arrays, and the wider dtype wins. A scalar takes the pack's dtype, so `pack * 0.5` stays
float32; only a float scalar makes an integer pack float32. Comparisons give masks, for `where`, `&` and `|`.
"""

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .hardware import F32, F64, I32, I64, Value, vector_of
from .vectors import Vector

Codegen = Callable[[Any, Any, Any, Any], Value]
Typed = tuple[Any, Codegen]
"""What an intrinsic returns: its signature and the function that emits it."""
Vectors = Any
"""A NumPy object array of Vectors: all axes of a pack but the last."""

ELEMENTS = {"int32": I32, "int64": I64, "float32": F32, "float64": F64}
"""From the narrowest dtype to the widest."""


class Pack(types.Type):
    def __init__(self, dtype: str, shape: tuple[int, ...], low_precision: bool = False, is_mask: bool = False) -> None:
        low_precision = low_precision and dtype == "float32"  # so that a loop's integers and totals keep one type
        self.precision, self.shape, self.low_precision, self.is_mask = dtype, shape, low_precision, is_mask
        super().__init__(f"{'mask' if is_mask else 'pack'}_{dtype}_{'x'.join(map(str, shape))}{'_low' * low_precision}")

    @property
    def element(self) -> Any:
        return ELEMENTS[self.precision]

    @property
    def llvm_type(self) -> Any:
        row = ir.VectorType(ir.IntType(1) if self.is_mask else self.element, self.shape[-1])
        return ir.ArrayType(row, math.prod(self.shape[:-1]))

    def reshaped(self, shape: Sequence[int]) -> "Pack":
        # Numba keeps one instance of each type, so a list here would turn up in other kernels.
        return Pack(self.precision, tuple(shape), self.low_precision, self.is_mask)

    def unpack(self, builder: Any, value: Value) -> Vectors:
        rows = np.empty(self.shape[:-1], object)
        for index in range(rows.size):
            rows.flat[index] = Vector(builder, builder.extract_value(value, index), self.low_precision)
        return rows

    def assemble(self, builder: Any, rows: Any) -> Value:
        value = ir.Constant(self.llvm_type, ir.Undefined)
        for index, row in enumerate(np.ravel(rows)):
            value = builder.insert_value(value, row.value, index)
        return value


class Pointer(types.Type):
    """An address, with the dtype that is stored there."""

    llvm_type = ir.IntType(64)

    def __init__(self, dtype: str, whole: bool, given: bool | None, rounds: bool, is_local: bool = False) -> None:
        self.storage, self.whole, self.given, self.rounds, self.is_local = dtype, whole, given, rounds, is_local
        self.itemsize = {"bool": 1, "int32": 4, "float32": 4, "float64": 8, "int64": 8}.get(dtype, 2)
        self.precision = dtype if dtype in ELEMENTS else "float32"
        """The dtype of its packs."""
        super().__init__(f"pointer_{dtype}{'' if whole else '_bytes'}_{given}_{rounds}{'_local' * is_local}")

    def is_given(self, builder: Any, address: Value) -> Value:
        if self.given is None:
            return builder.icmp_unsigned("!=", address, self.llvm_type(0))
        return ir.IntType(1)(self.given)

    def pack(self, shape: tuple[int, ...]) -> Pack:
        """The type of what is loaded from here."""
        return Pack(self.precision, shape, low_precision=self.itemsize == 2)


class Static(types.Dummy):
    """Carries a compile-time value from a kernel's closure to an intrinsic, which reads it with `static`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"static({value!r})")


def static(argument_type: Any) -> Any:
    return argument_type.instance_type.value


def inlined(function: Callable[..., Any]) -> Any:
    """A Numba function for kernels to call. Every target compiles its own copy."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def _broadcast(kinds: tuple[Any, ...], is_mask: bool) -> Pack | None:
    packs = [kind for kind in kinds if isinstance(kind, Pack)]
    if not packs or not all(isinstance(kind, Pack | types.Float | types.Integer) for kind in kinds):
        return None
    dtypes = [pack.precision for pack in [pack for pack in packs if not pack.is_mask] or packs]
    dtypes += ["float32" for kind in kinds if isinstance(kind, types.Float)]
    dtype = max(dtypes, key=list(ELEMENTS).index)
    return Pack(
        dtype, np.broadcast_shapes(*(pack.shape for pack in packs)), any(p.low_precision for p in packs), is_mask
    )


def _emit(function: Callable[..., Vector]) -> Codegen:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        result, operands = signature.return_type, []
        for kind, value in zip(signature.args, arguments, strict=True):
            if isinstance(kind, Pack):
                rows = kind.unpack(builder, value)
            else:
                scalar = context.cast(builder, value, kind, getattr(types, result.precision))
                rows = np.array(Vector(builder, vector_of(builder, [scalar])))
            for index, row in enumerate(rows.flat):
                row = row if getattr(kind, "is_mask", False) else row.converted(result.element)
                row = row if row.lanes == result.shape[-1] else row.pick([0] * result.shape[-1])
                rows.flat[index] = Vector(builder, row.value, result.low_precision)
            operands.append(np.broadcast_to(rows, result.shape[:-1]).flat)
        return result.assemble(builder, [function(*rows) for rows in zip(*operands, strict=True)])

    return codegen


def elementwise(function: Callable[..., Vector]) -> Any:
    """Turns a function of Vectors into an intrinsic on packs and scalars."""

    def typed(*kinds: Any) -> Typed | None:
        result = _broadcast(kinds, is_mask=False)
        return (result(*kinds), _emit(function)) if result else None

    # Numba takes the number of arguments from the signature.
    by_count = [lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c)]
    return intrinsic(by_count[len(inspect.signature(function).parameters) - 1])


@elementwise
def where(mask: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    return otherwise.unless(mask, chosen)


@elementwise
def maximum(a: Vector, b: Vector) -> Vector:
    """NaN if either is."""
    return a.maximum(b)


@elementwise
def minimum(a: Vector, b: Vector) -> Vector:
    return a.minimum(b)


def _conversion(pack: Pack, other: Any, result: Pack) -> Typed:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        return result.assemble(builder, [r.converted(result.element) for r in pack.unpack(builder, arguments[0]).flat])

    return result(pack, other), codegen


@intrinsic
def like(typing_context: Any, pack: Any, model: Any) -> Typed:
    """`pack` in the dtype of the pack `model`."""
    return _conversion(pack, model, Pack(model.precision, pack.shape, model.low_precision))


@intrinsic
def converted(typing_context: Any, pack: Any, dtype: Any) -> Typed:
    """`pack` in the static dtype of this name."""
    return _conversion(pack, dtype, Pack(static(dtype), pack.shape))


@intrinsic
def integers(typing_context: Any, numbers: Any) -> Typed:
    """An int32 pack of static numbers, which come in nested lists."""
    values = np.array(static(numbers))
    result = Pack("int32", values.shape)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        kind, rows = ir.VectorType(I32, values.shape[-1]), values.reshape(-1, values.shape[-1]).tolist()
        return result.assemble(builder, [Vector(builder, kind([I32(number) for number in row])) for row in rows])

    return result(numbers), codegen


def register(extending: Any) -> None:
    """Teaches a target the types and their operators. numba-cuda has an extension API apart from Numba's."""
    for kind in (Pack, Pointer):

        @extending.register_model(kind)
        class Model(extending.models.PrimitiveModel):
            def __init__(self, manager: Any, numba_type: Any) -> None:
                super().__init__(manager, numba_type, numba_type.llvm_type)

    for symbol in (operator.neg, abs):
        extending.type_callable(symbol)(lambda context: lambda a: a if isinstance(a, Pack) else None)
        extending.lower_builtin(symbol, Pack)(_emit(symbol))
    for logical in (operator.and_, operator.or_):
        _register_binary(extending, logical, logical, is_mask=True)
    for name in ("add", "sub", "mul", "truediv"):
        _register_binary(extending, getattr(operator, name), getattr(operator, name), is_mask=False)
    for name, relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        _register_binary(extending, getattr(operator, name), lambda a, b, r=relation: a.compare(r, b), is_mask=True)


def _register_binary(extending: Any, symbol: Any, function: Callable[..., Vector], *, is_mask: bool) -> None:
    extending.type_callable(symbol)(lambda context: lambda a, b: _broadcast((a, b), is_mask))
    for kinds in ((Pack, Pack), (Pack, types.Number), (types.Number, Pack)):
        extending.lower_builtin(symbol, *kinds)(_emit(function))
