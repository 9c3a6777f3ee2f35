"""The CPU: NumPy's memory, and kernels loaded as object code that runs without the GIL."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from numpy.typing import NDArray

from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._devices import threads
from pyhipdnn._devices.base import Device, Run, Stream, Traits
from pyhipdnn._devices.compilers import named_compiler
from pyhipdnn._devices.kernel_cache import compiler_lock
from pyhipdnn._devices.relay import relay
from pyhipdnn.kernels.lang.launch import CodeObject, Launch

_SECONDS_WORTH_A_THREAD = 15e-6
_LONGEST_RELAY_SECONDS = 0.05
"""Longer work is handed out by Python, so that Ctrl-C can stop it."""
_INSTRUCTION_RATES = {64: 40e9, 32: 24e9}
"""Of a core, by the bytes in its vectors. With too high a rate, our kernels would take convolutions that suit BLAS."""
_PARTS_PER_THREAD = 8
_CACHE_LINE = 64
_NO_STREAM = SimpleNamespace(ptr=0)
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)


class CPU(Device):
    kind = "cpu"

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        vector_bytes = 64 if features.get("avx512bw") else 32
        cores = threads.thread_count()
        traits = Traits(
            target="cpu",
            arch=f"{llvm.get_host_cpu_name()}:{features.flatten()}",
            name=f"{llvm.get_host_cpu_name()} x{cores}",
            units=cores,
            wave=1,
            max_block=1,
            max_items=2**62,
            vector_bytes=vector_bytes,
            cache_bytes=32 << 20,
            bandwidth=25e9 * min(cores, 8),
            instruction_rate=_INSTRUCTION_RATES[vector_bytes] * cores,
            launch_seconds=2e-6,
        )
        super().__init__(traits)
        named_compiler("cpu")  # a wrong name is refused before any work

    def load_code(self, code: CodeObject) -> Any:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        loader.add_object_file(llvm.ObjectFileRef.from_data(code.binary))
        loader.finalize_object()
        entry: Any = _Entry(address := loader.get_function_address(code.symbol))
        entry.address, entry.loader = address, loader  # that owns the machine code
        return entry

    def load(self, launch: Launch) -> Run:
        entry, items = self.function(launch.kernel), launch.items
        codes, scalars = launch.flat_scalars()
        constants = struct.pack(codes, *scalars)
        pack = struct.Struct(f"{len(launch.pointers)}Q").pack
        units = self.traits.units
        parts = min(_PARTS_PER_THREAD * units, items, int(launch.seconds * units / _SECONDS_WORTH_A_THREAD))
        with compiler_lock:
            shared = relay() if min(parts, units) > 1 and launch.seconds < _LONGEST_RELAY_SECONDS else None

        def run_here(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            entry(0, items, pack(*pointers) + constants)

        def run_on_threads(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            arguments = pack(*pointers) + constants
            if not (shared and shared.run(entry.address, arguments, items, parts)):
                threads.split(lambda first, stop: entry(first, stop, arguments), items, parts)

        return run_on_threads if min(parts, units) > 1 else run_here

    def selected(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def stream(self) -> Stream:
        return _NO_STREAM

    def synchronize(self) -> None:
        """CPU work is finished when its call returns."""

    def free_bytes(self) -> int:
        # Free pages would leave out the page cache, which the system gives back on demand.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        room = np.empty(nbytes + _CACHE_LINE, np.uint8)  # a vector that spans two lines is two accesses
        return room[-self.address(room) % _CACHE_LINE :][:nbytes]

    def view(self, buffer: Any, offset: int, tensor: Tensor) -> NDArray[Any]:
        return np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), buffer, offset, tensor.strides)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def upload(self, array: NDArray[Any]) -> NDArray[Any]:
        if not (array.flags.c_contiguous and array.size):
            return np.array(array)
        copy = self.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def download(self, array: Any) -> NDArray[Any]:
        return np.array(array)

    def time(self, calls: Sequence[Callable[[], object]], samples: int) -> list[float]:
        seconds = []
        for _ in range(samples):
            start = time.perf_counter()
            for call in calls:
                call()
            seconds.append((time.perf_counter() - start) / len(calls))
        return seconds
