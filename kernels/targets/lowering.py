"""Numba's CPU front end, used only to type a function and lower it to LLVM IR.

Importing this takes the CPU's code generator away from Numba, for the whole process.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import codegen, compiler, registry
from numba.core.compiler_lock import global_compiler_lock

from ..lang import packs


class _Collector(codegen.JITCodeLibrary):
    """In place of Numba's library of machine code. The host could not compile a GPU's instructions."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ir_modules: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.ir_modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        if isinstance(library, _Collector):  # the only other is Numba's allocator, which no kernel calls
            self.ir_modules += [module for module in library.ir_modules if module not in self.ir_modules]

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 1  # Numba keeps it as a key, and never calls it


packs.register(extending)
_typing, _target = registry.cpu_target.typing_context, registry.cpu_target.target_context
_target.refresh()  # builds the allocator, while the real library is still in place
_target.codegen()._library_class = _Collector
_target.codegen().set_env = lambda name, environment: None


def lower(function: Callable[..., None], signature: tuple[Any, ...], symbol: str) -> tuple[Any, list[Any]]:
    """An IR function named `symbol` that takes the flattened arguments, and all the modules that it needs."""
    flags = compiler.Flags()
    flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_compile = True
    flags.error_model = "numpy"
    with global_compiler_lock:
        result = compiler.compile_extra(_typing, _target, function, signature, types.void, flags, {})
    module, packer = ir.Module(symbol), _target.get_arg_packer(signature)
    wrapper = ir.Function(module, ir.FunctionType(ir.VoidType(), packer.argument_types), symbol)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    inner = _target.declare_function(module, result.fndesc)
    _target.call_conv.call_function(builder, inner, types.void, signature, packer.from_arguments(builder, wrapper.args))
    builder.ret_void()
    return wrapper, [module, *result.library.ir_modules]
