"""AMD's instructions, for both compilers that emit them."""

from collections.abc import Callable
from typing import Any

from ..launch import MAX_BLOCK
from .hardware import F32, GPUHardware, Value, call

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

    def approximation(self, name: str) -> Callable[[Any, Value], Value]:
        return lambda builder, x: call(builder, f"llvm.amdgcn.{_INSTRUCTIONS[name]}.f32", F32, x)
