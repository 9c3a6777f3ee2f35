"""The compilers. Each is a module with `architectures(target)` and `compile_kernel(kernel, arch)`.

Importing a GPU's compiler changes Numba for the whole process, and the helpers that kernels share are compiled only
once. So give each compiler a process of its own for each architecture.
"""

import importlib
from types import ModuleType


def compiler_module(name: str) -> ModuleType:
    """Imports "numba" (the CPU's compiler), "llvm", "numba-hip" or "numba-cuda"."""
    return importlib.import_module(f".{'cpu' if name == 'numba' else name.replace('-', '_')}", __name__)
