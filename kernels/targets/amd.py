"""AMD's instructions, for both compilers that emit them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..lang.hardware import F32, I32, GPUHardware, Value, call, lanes_of, vector_of
from ..lang.launch import MAX_BLOCK, wave_width

_INSTRUCTIONS = {"exp2": "exp2", "log2": "log", "rsqrt": "rsq", "sqrt": "sqrt", "reciprocal": "rcp"}


class AMDHardware(GPUHardware):
    triple = "amdgcn-amd-amdhsa"
    stack_address_space = 5
    calling_convention = "amdgpu_kernel"
    # By default LLVM leaves room for blocks of 1024, and so spills registers to scratch memory.
    kernel_attributes = (f'"amdgpu-flat-work-group-size"="1,{MAX_BLOCK}"',)
    block_index, thread_index = "llvm.amdgcn.workgroup.id.x", "llvm.amdgcn.workitem.id.x"

    def __init__(self, arch: str) -> None:
        # LLVM 22 fails an assertion when it may use each half of a register by itself.
        self.features = "-real-true16" if arch.startswith(("gfx11", "gfx12")) else ""
        self.wave = wave_width(arch)

    def approximation(self, name: str) -> Callable[[Any, Value], Value]:
        return lambda builder, x: call(builder, f"llvm.amdgcn.{_INSTRUCTIONS[name]}.f32", F32, x)

    def widen(self, builder: Any, dtype: str, stored: Value, lanes: int) -> Value:
        """The words pass through empty assembly. Else LLVM converts beside each guarded load, and so waits for it."""
        hide = ir.InlineAsm(ir.FunctionType(stored.type.element, [stored.type.element]), "", "=v,0")
        words = [builder.call(hide, [word], attrs=("nounwind", "readnone")) for word in lanes_of(builder, stored)]
        return super().widen(builder, dtype, vector_of(builder, words), lanes)

    def exchange(self, builder: Any, word: Value, lane: Value, distance: int) -> Value:
        byte = builder.shl(builder.xor(lane, I32(distance)), I32(2))
        return call(builder, "llvm.amdgcn.ds.bpermute", I32, byte, word)

    def barrier(self, builder: Any) -> None:
        builder.fence("release", "workgroup")
        call(builder, "llvm.amdgcn.s.barrier", ir.VoidType())
        builder.fence("acquire", "workgroup")
