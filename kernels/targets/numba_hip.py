"""numba-hip, to a code object for an AMD GPU. It needs the ROCm that its bindings were built for."""

import importlib.metadata
from types import SimpleNamespace

from numba import extending, types
from numba.hip import amdgcn, compiler, dispatcher
from rocm import comgr

from ..lang import packs
from ..lang.hardware import compiling_for
from ..lang.launch import CodeObject, Kernel
from .amd import AMDHardware
from .bodies import add_attributes, gpu_entry, symbol_of

packs.register(extending)

_OPTIONS = {"fastmath": False, "opt": 3}


def architectures(target: str) -> list[str]:
    return list(amdgcn.ISA_INFOS)


def compile_kernel(kernel: Kernel, arch: str) -> CodeObject:
    # numba-hip asks the current device for the architecture of a device function, and there may be none.
    dispatcher.get_current_device = lambda: SimpleNamespace(amdgpu_arch=arch)
    hardware, symbol = AMDHardware(arch), symbol_of(kernel)
    entry, signature = gpu_entry(kernel, hardware)
    with compiling_for(hardware):
        result = compiler.compile_hip(entry, types.void, signature, options=_OPTIONS, amdgpu_arch=arch)
    library, wrapper = result.target_context.prepare_hip_kernel(
        result.library, result.fndesc, False, False, _OPTIONS, __file__, 0, name=symbol
    )
    add_attributes(wrapper, hardware.kernel_attributes)
    for module in result.library.modules:  # a real call needs scratch memory
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("alwaysinline")
    bitcode = library.get_linked_llvm_ir(arch, to_bc=True, link_in_hipdevicelib=False)
    binary, _, _ = comgr.compile_bc(bitcode, f"{amdgcn.TRIPLE}--{arch}", logging=True)
    return CodeObject(bytes(binary), symbol, f"numba-hip {importlib.metadata.version('numba-hip')}")
