"""What every compiler starts from: a kernel's body, the Numba type of its arguments, and a GPU's entry point."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

from numba import extending, types

from ..lang.buffering import in_local_memory
from ..lang.hardware import I32, I64, GPUHardware, Value, call
from ..lang.launch import Kernel
from ..lang.packs import Pointer, Typed, inlined


def body_of(kernel: Kernel) -> Any:
    """A Numba function of the work-item's number and a tuple of the arguments. numba-hip takes none with `*args`."""
    module, _, factory = kernel.factory.partition(".")
    body = inlined(getattr(importlib.import_module(f"..{module}", __package__), factory)(*kernel.options))
    if kernel.buffering:
        return in_local_memory(body, kernel.pointers, kernel.buffering)
    return inlined(lambda item, arguments: body(item, *arguments))


def arguments_of(kernel: Kernel) -> Any:
    """One tuple type. The GPU targets flatten it into kernel arguments."""
    return types.Tuple([*(Pointer(*memory) for memory in kernel.pointers), *map(_scalar_type, kernel.scalars)])


def _scalar_type(name: Any) -> Any:
    return getattr(types, name) if isinstance(name, str) else types.Tuple([_scalar_type(entry) for entry in name])


def symbol_of(kernel: Kernel) -> str:
    """The name that a profiler shows."""
    return f"pyhipdnn_{kernel.factory.replace('.', '_')}"


def gpu_entry(kernel: Kernel, hardware: GPUHardware) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """The function that each thread of a launch runs, and the types of its arguments."""
    body, index = body_of(kernel), getattr(types, kernel.index_dtype)

    @extending.intrinsic
    def place_in_launch(typing_context: Any, block: Any) -> Typed:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            group, item = (call(builder, name, I32) for name in (hardware.block_index, hardware.thread_index))
            return builder.add(builder.mul(builder.zext(group, I64), arguments[0]), builder.zext(item, I64))

        return types.int64(types.int64), codegen

    def entry(first: int, stop: int, block: int, arguments: Any) -> None:
        item = index(first + place_in_launch(block))
        if item < index(stop):
            body(item, arguments)

    entry.__qualname__ = symbol_of(kernel)
    return entry, (types.int64, types.int64, types.int64, arguments_of(kernel))


def add_attributes(function: Any, attributes: Iterable[str]) -> None:
    """llvmlite's own `add` refuses every attribute that belongs to one target."""
    set.update(function.attributes, attributes)
