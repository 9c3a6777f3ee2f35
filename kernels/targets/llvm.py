"""The LLVM inside llvmlite, to a code object for an AMD GPU or to PTX. It needs no ROCm and no CUDA toolkit."""

import functools
import os
import re
import tempfile
from typing import Any

import numba
from llvmlite import binding as llvm

from ..lang.hardware import I32, GPUHardware, compiling_for
from ..lang.launch import CodeObject, Kernel
from .amd import AMDHardware
from .amd_linker import link
from .bodies import add_attributes, gpu_entry, symbol_of
from .lowering import lower
from .nvidia import NVIDIAHardware

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

_CODE_OBJECT_VERSION = 500
"""Version 5, which every ROCm since 6.0 loads."""
_ERROR_IF_DIFFERENT = 1
"""How LLVM merges a module's flag with another's."""
_STANDARD_ERROR = 2


@functools.cache
def architectures(target: str) -> list[str]:
    """LLVM names its processors only on standard error, and only once in a process."""
    triple = AMDHardware.triple if target == "hip" else NVIDIAHardware.triple
    with tempfile.TemporaryFile("w+") as printed:
        usual = os.dup(_STANDARD_ERROR)
        os.dup2(printed.fileno(), _STANDARD_ERROR)
        try:
            llvm.Target.from_triple(triple).create_target_machine("help")
        finally:
            os.dup2(usual, _STANDARD_ERROR)
            os.close(usual)
        printed.seek(0)
        return re.findall(r"(gfx\w{3,4}|sm_\d+) +- Select the \1 processor", printed.read())


def compile_kernel(kernel: Kernel, arch: str) -> CodeObject:
    is_amd, symbol = arch.startswith("gfx"), symbol_of(kernel)
    hardware = AMDHardware(arch) if is_amd else NVIDIAHardware(arch)
    with compiling_for(hardware):
        entry, parts = lower(*gpu_entry(kernel, hardware), symbol)
    entry.calling_convention = hardware.calling_convention
    # A jump table would lie in memory, and our linker takes nothing there but the kernel's descriptor.
    add_attributes(entry, (*hardware.kernel_attributes, '"no-jump-tables"="true"'))
    if is_amd:
        version = [I32(_ERROR_IF_DIFFERENT), "amdhsa_code_object_version", I32(_CODE_OBJECT_VERSION)]
        entry.module.add_named_metadata("llvm.module.flags", version)

    machine = _machine(hardware.triple, arch, hardware.features)
    module = _joined(parts, symbol, hardware, str(machine.target_data))
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    binary = link(machine.emit_object(module), symbol) if is_amd else machine.emit_assembly(module).encode()
    return CodeObject(binary, symbol, f"llvm {'.'.join(map(str, llvm.llvm_version_info))} (numba {numba.__version__})")


@functools.cache
def _machine(triple: str, arch: str, features: str) -> Any:
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(arch, features, opt=3, reloc="pic", codemodel="default")


def _joined(parts: list[Any], symbol: str, hardware: GPUHardware, layout: str) -> Any:
    """One module, in which everything is inlined into the kernel: a real call needs scratch memory."""
    module = llvm.parse_assembly("")
    module.triple, module.data_layout = hardware.triple, layout
    for part in parts:
        part.triple, part.data_layout = hardware.triple, layout
        for function in part.functions:
            if function.name != symbol and not function.is_declaration:
                function.attributes.add("alwaysinline")
        module.link_in(llvm.parse_assembly(_with_stack_in(hardware.stack_address_space, str(part))))
    for value in (*module.functions, *module.global_variables):
        if value.name != symbol and not value.is_declaration:
            value.linkage = "internal"
    return module


def _with_stack_in(space: int, assembly: str) -> str:
    """Numba puts variables in address space 0. Each is moved, and its old name becomes a pointer to it."""
    if not space:
        return assembly
    moved = rf'%"\1.stack" = alloca \2, addrspace({space})'
    pointer = rf'%"\1" = addrspacecast ptr addrspace({space}) %"\1.stack" to ptr'
    return re.sub(r'%"([^"]+)" = alloca (.*)', f"{moved}\n{pointer}", assembly)
