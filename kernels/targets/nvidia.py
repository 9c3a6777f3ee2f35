"""NVIDIA's instructions, for both compilers that emit them."""

import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..lang.hardware import F32, I16, I32, I64, GPUHardware, Value, call, lanes_of, type_suffix, vector_of
from ..lang.launch import MAX_BLOCK

_INSTRUCTIONS = {"exp2": "ex2", "log2": "lg2", "rsqrt": "rsqrt", "sqrt": "sqrt", "reciprocal": "rcp"}


def _ptx(builder: Any, text: str, constraints: str, result: Any, *arguments: Value, movable: bool = False) -> Value:
    assembly = ir.InlineAsm(ir.FunctionType(result, [argument.type for argument in arguments]), text, constraints)
    return builder.call(assembly, arguments, attrs=("readnone", "nounwind") if movable else ())


def compute_capability(arch: str) -> tuple[int, int]:
    return divmod(int(arch.removeprefix("sm_")), 10)


class NVIDIAHardware(GPUHardware):
    triple = "nvptx64-nvidia-cuda"
    calling_convention = "ptx_kernel"
    kernel_attributes = (f'"nvvm.maxntid"="{MAX_BLOCK}"',)
    block_index, thread_index = "llvm.nvvm.read.ptx.sreg.ctaid.x", "llvm.nvvm.read.ptx.sreg.tid.x"
    wave = 32

    def __init__(self, arch: str) -> None:
        self.is_ampere_or_newer = compute_capability(arch) >= (8, 0)

    def exchange(self, builder: Any, word: Value, lane: Value, distance: int) -> Value:
        text = f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;"
        return builder.asm(ir.FunctionType(I32, [I32]), text, "=r,r", [word], side_effect=True)

    def barrier(self, builder: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "barrier.sync 0;", "~{memory}", [], side_effect=True)

    def prefetch(self, builder: Any, address: Value) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), [I64]), "prefetch.global.L2 [$0];", "l", [address], side_effect=True)

    def maximum(self, builder: Any, a: Value, b: Value) -> Value:
        if a.type.element != F32 or not self.is_ampere_or_newer:
            return None
        pairs = zip(lanes_of(builder, a), lanes_of(builder, b), strict=True)
        text = "max.NaN.f32 $0, $1, $2;"
        return vector_of(builder, [_ptx(builder, text, "=f,f,f", F32, *pair, movable=True) for pair in pairs])

    def approximation(self, name: str) -> Callable[[Any, Value], Value]:
        return lambda builder, x: _ptx(builder, f"{_INSTRUCTIONS[name]}.approx.ftz.f32 $0, $1;", "=f,f", F32, x)

    def llvm_function(self, builder: Any, name: str, *vectors: Value) -> Value:
        kind = vectors[0].type.element
        suffix = type_suffix(kind)
        lanes = zip(*(lanes_of(builder, vector) for vector in vectors), strict=True)
        if name == "fabs":  # NVVM does not know LLVM's
            constraints = "=f,f" if kind == F32 else "=d,d"
            return vector_of(builder, [_ptx(builder, f"abs.{suffix} $0, $1;", constraints, kind, *x) for x in lanes])
        return vector_of(builder, [call(builder, f"llvm.{name}.{suffix}", kind, *scalars) for scalars in lanes])

    def opaque(self, builder: Any, address: Value) -> Value:
        return _ptx(builder, "mov.b64 $0, $1;", "=l,l", I64, address)

    def multiply_high(self, builder: Any, a: Value, b: Value) -> Value:
        return _ptx(builder, "mul.hi.u64 $0, $1, $2;", "=l,l,l", I64, a, b)

    def widen(self, builder: Any, dtype: str, stored: Value, lanes: int) -> Value:
        """In assembly even for bfloat16: LLVM would move a shift up beside each guarded load, and so wait for it."""
        if dtype == "float16":
            texts = [f"{{.reg .b16 l, h; mov.b32 {{l, h}}, $1; cvt.f32.f16 $0, {half};}}" for half in "lh"]
        else:
            texts = ["shl.b32 $0, $1, 16;", "and.b32 $0, $1, 0xffff0000;"]
        # A conversion that could not sink would make the next operand's load wait for this one.
        halves = itertools.product(lanes_of(builder, stored), texts[:lanes])
        return vector_of(builder, [_ptx(builder, text, "=f,r", F32, word, movable=lanes > 1) for word, text in halves])

    def narrow(self, builder: Any, dtype: str, floats: Value) -> Value:
        kind, lanes = "f16" if dtype == "float16" else "bf16", lanes_of(builder, floats)
        if self.is_ampere_or_newer and len(lanes) > 1:
            pairs = zip(lanes[1::2], lanes[::2], strict=True)
            return vector_of(
                builder, [_ptx(builder, f"cvt.rn.{kind}x2.f32 $0, $1, $2;", "=r,f,f", I32, *p) for p in pairs]
            )
        if self.is_ampere_or_newer or kind == "f16":
            return vector_of(builder, [_ptx(builder, f"cvt.rn.{kind}.f32 $0, $1;", "=h,f", I16, x) for x in lanes])
        return super().narrow(builder, dtype, floats)
