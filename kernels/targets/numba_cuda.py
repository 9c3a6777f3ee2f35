"""numba-cuda, to a cubin for an NVIDIA GPU: a driver refuses PTX that is newer than itself."""

import importlib.metadata
from types import SimpleNamespace

import numpy as np
from numba import types
from numba.cuda import compiler, dispatcher, extending
from numba.cuda.cudadrv import nvrtc

from ..lang import packs
from ..lang.hardware import compiling_for
from ..lang.launch import MAX_BLOCK, CodeObject, Kernel
from .bodies import gpu_entry
from .nvidia import NVIDIAHardware, compute_capability

packs.register(extending)
# numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))


def architectures(target: str) -> list[str]:
    return [f"sm_{major}{minor}" for major, minor in nvrtc.get_supported_ccs()]


def compile_kernel(kernel: Kernel, arch: str) -> CodeObject:
    hardware, capability = NVIDIAHardware(arch), compute_capability(arch)
    # numba-cuda asks the current device for the architecture of a device function, and there may be none.
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    entry, signature = gpu_entry(kernel, hardware)
    with compiler.global_compiler_lock, compiling_for(hardware):
        library, _ = compiler._compile_pyfunc_with_fixup(
            entry, types.void(*signature), device=False, cc=capability, abi="numba", launch_bounds=MAX_BLOCK
        )
        cubin = library.get_cubin(cc=capability)
    version = importlib.metadata.version("numba-cuda")
    return CodeObject(bytes(getattr(cubin, "code", cubin)), library._entry_name, f"numba-cuda {version}")
