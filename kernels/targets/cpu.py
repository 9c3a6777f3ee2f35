"""The CPU target: a loop over a range of work-items, as object code that needs no Numba to run."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import compiler, registry
from numba.core.compiler_lock import global_compiler_lock

from ..lang import packs
from ..lang.hardware import F32, I16, I32, Hardware, Value, call, compiling_for, splat
from ..lang.launch import CodeObject, Kernel
from ..lang.vectors import Vector
from .bodies import arguments_of, body_of

packs.register(extending)


class CPUHardware(Hardware):
    has_masked_accesses = True


class CPUWithAVX512(CPUHardware):
    _LANES, _TO_NEAREST_SILENTLY, _USUAL_ROUNDING = 16, 8, 4

    def power_of_two(self, builder: Any, exponents: Value) -> tuple[Value, Callable[[Value], Value]] | None:
        if exponents.type.element != F32 or exponents.type.count % self._LANES:
            return None

        def each_register(name: str, *operands: Value) -> Value:
            results = []
            for first in range(0, exponents.type.count, self._LANES):
                lanes = range(first, first + self._LANES)
                parts = [v if v.type == I32 else Vector(builder, v).pick(lanes).value for v in operands]
                unmasked = (parts[0], I16(-1), I32(self._USUAL_ROUNDING))
                result = call(builder, f"llvm.x86.avx512.mask.{name}.ps.512", parts[0].type, *parts, *unmasked)
                results.append(Vector(builder, result))
            return functools.reduce(Vector.followed_by, results).value

        fractions = each_register("reduce", exponents, I32(self._TO_NEAREST_SILENTLY))
        return fractions, lambda values: each_register("scalef", values, builder.fsub(exponents, fractions))


class CPUWithoutFloat16(CPUHardware):
    """x86 before F16C, and some virtual machines. LLVM would call conversion routines that nobody provides."""

    _SHIFT, _REBIAS, _INFINITY = 13, (127 - 15) << 23, 0x7F800000

    def widen(self, builder: Any, dtype: str, stored: Value, lanes: int) -> Value:
        if dtype != "float16":
            return super().widen(builder, dtype, stored, lanes)
        word = functools.partial(splat, I32, lanes)
        bits = builder.zext(builder.bitcast(stored, ir.VectorType(I16, lanes)), word(0).type)
        moved = builder.shl(builder.and_(bits, word(0x7FFF)), word(self._SHIFT))
        rebiased = builder.fmul(builder.bitcast(moved, ir.VectorType(F32, lanes)), splat(F32, lanes, 2.0**112))
        is_finite = builder.icmp_unsigned("<", moved, word(0x7C00 << self._SHIFT))
        magnitude = builder.select(
            is_finite, builder.bitcast(rebiased, bits.type), builder.or_(moved, word(self._INFINITY))
        )
        return builder.bitcast(
            builder.or_(magnitude, builder.shl(builder.and_(bits, word(0x8000)), word(16))), rebiased.type
        )

    def narrow(self, builder: Any, dtype: str, floats: Value) -> Value:
        if dtype != "float16":
            return super().narrow(builder, dtype, floats)
        lanes = floats.type.count
        word = functools.partial(splat, I32, lanes)
        bits = builder.bitcast(floats, word(0).type)
        magnitude = builder.and_(bits, word(0x7FFFFFFF))
        odd = builder.and_(builder.lshr(magnitude, word(self._SHIFT)), word(1))
        half = builder.lshr(builder.add(builder.add(magnitude, word(0xFFF - self._REBIAS)), odd), word(self._SHIFT))
        # Adding 0.5 rounds to multiples of 2^-24, which is what a subnormal float16 counts.
        counted = builder.fadd(builder.bitcast(magnitude, floats.type), splat(F32, lanes, 0.5))
        subnormal = builder.and_(builder.bitcast(counted, bits.type), word(0xFFFF))
        for relation, limit, special in (
            ("<", 113 << 23, subnormal),
            (">=", 143 << 23, word(0x7C00)),
            (">", self._INFINITY, word(0x7E00)),
        ):
            half = builder.select(builder.icmp_unsigned(relation, magnitude, word(limit)), special, half)
        sign = builder.and_(builder.lshr(bits, word(16)), word(0x8000))
        return builder.trunc(builder.or_(half, sign), ir.VectorType(I16, lanes))


def _hardware() -> Hardware:
    triple, _, features = registry.cpu_target.target_context.codegen().magic_tuple()
    if "+avx512dq" in features:
        return CPUWithAVX512()
    return CPUWithoutFloat16() if triple.startswith("x86") and "+f16c" not in features else CPUHardware()


def _unpacker(arguments: Any) -> Any:
    @extending.intrinsic
    def unpack(typing_context: Any, block: Any) -> packs.Typed:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Value:
            packer = context.get_arg_packer([arguments])
            layout = ir.LiteralStructType(packer.argument_types)
            fields = builder.load(builder.bitcast(values[0], layout.as_pointer()), align=1)
            return packer.from_arguments(builder, [builder.extract_value(fields, i) for i in range(len(layout))])[0]

        return arguments(block), codegen

    return unpack


def architectures(target: str) -> list[str]:
    return [registry.cpu_target.target_context.codegen().magic_tuple()[1]]


def compile_kernel(kernel: Kernel, arch: str) -> CodeObject:
    """Always for this machine's processor, which `arch` names."""
    body, unpack = body_of(kernel), _unpacker(arguments_of(kernel))

    def entry(first: int, stop: int, block: Any) -> None:
        arguments = unpack(block)
        for item in range(first, stop):
            body(item, arguments)

    flags = compiler.Flags()
    flags.no_cpython_wrapper, flags.no_cfunc_wrapper, flags.no_compile, flags.error_model = True, False, True, "numpy"
    contexts = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = contexts[1].codegen().create_library(kernel.factory)
    library.enable_object_caching()
    with compiling_for(_hardware()), global_compiler_lock:
        signature = (types.int64, types.int64, types.voidptr)
        result = compiler.compile_extra(*contexts, entry, signature, types.void, flags, {}, library=library)
        _, _, (binary, _) = library.serialize_using_object_code()
    return CodeObject(binary, result.fndesc.llvm_cfunc_wrapper_name, f"numba {numba.__version__}")
