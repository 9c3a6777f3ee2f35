"""A GPU of either vendor, reached through CuPy."""

from __future__ import annotations

import contextlib
import struct
import threading
from array import array as typed_array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._core.errors import Unavailable, describe
from pyhipdnn._core.settings import log
from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._devices.architectures import gpu_traits
from pyhipdnn._devices.base import Device, Run, Stream, Traits, Turns
from pyhipdnn._devices.compilers import named_compiler
from pyhipdnn.kernels.lang.launch import CodeObject, Launch

_SLOT_BYTES = 8
_FIRST_POINTER = 3 * _SLOT_BYTES
_IN_SLOTS = str.maketrans({"i": "i4x", "f": "f4x"})


def current_index() -> int:
    """The calling thread's GPU. Raises Unavailable, with the cause, if there is none."""
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
        return int(cupy.cuda.runtime.getDevice())
    except Exception as error:  # a CuPy without its runtime libraries fails in many ways
        # CuPy wraps a failed import in a page of general advice.
        cause = RuntimeError(describe(error.__cause__ or error))
        raise Unavailable(f"no GPU can be used ({cause}); run `pyhipdnn doctor`") from cause


def _read_traits(runtime: Any, index: int) -> Traits:
    found = runtime.getDeviceProperties(index)
    if runtime.is_hip:
        target, arch = "hip", found["gcnArchName"].decode().partition(":")[0]
    else:
        target, arch = "cuda", f"sm_{found['major']}{found['minor']}"
    return gpu_traits(target, arch, found)


class _Arguments(threading.local):
    """One launch's arguments as the driver takes them. Each thread has a copy, since launching releases the GIL."""

    def __init__(self, device: GPU, packed: bytes) -> None:
        device.bind_thread()
        slots = typed_array("B", packed)
        first = slots.buffer_info()[0]
        self._addresses = typed_array("Q", range(first, first + len(packed), _SLOT_BYTES))
        self.ready = slots, self._addresses.buffer_info()[0]


class _StreamTurns(Turns):
    def __init__(self, cuda: Any) -> None:
        self._runtime, self._done = cuda.runtime, cuda.Event(disable_timing=True)

    @contextlib.contextmanager
    def taken(self, stream: Stream) -> Iterator[None]:
        self._runtime.streamWaitEvent(stream.ptr, self._done.ptr)
        try:
            yield
        finally:
            self._runtime.eventRecord(self._done.ptr, stream.ptr)

    def wait(self) -> None:
        self._done.synchronize()


class GPU(Device):
    kind = "gpu"

    def __init__(self, index: int) -> None:
        current_index()
        import cupy

        self.index, self._cupy = index, cupy
        super().__init__(_read_traits(cupy.cuda.runtime, index))
        named_compiler(self.traits.target)  # a wrong name is refused before any work
        self._threads = threading.local()

    def load_code(self, code: CodeObject) -> Any:
        module = self._cupy.cuda.function.Module()
        try:
            with self.selected():
                module.load(code.binary)
                return module.get_function(code.symbol)
        except RuntimeError as error:
            raise Unavailable(f"the driver refuses a kernel from {code.compiler}: {error}") from error

    def load(self, launch: Launch) -> Run:
        function, block = self.function(launch.kernel), min(launch.block, self.traits.max_block)
        codes, scalars = launch.flat_scalars()
        rest = struct.pack(f"{_SLOT_BYTES * len(launch.pointers)}x{codes.translate(_IN_SLOTS)}", *scalars)
        launches = []
        for first in range(0, launch.items, self.traits.max_items):
            stop = min(first + self.traits.max_items, launch.items)
            launches.append(
                (-(-(stop - first) // block), _Arguments(self, struct.pack("3q", first, stop, block) + rest))
            )
        # Calling CuPy's function would convert every argument again, at 0.4 us each.
        handle, launch_kernel = function.ptr, self._cupy.cuda.driver.launchKernel
        fill = struct.Struct(f"{len(launch.pointers)}Q").pack_into

        def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            for blocks, arguments in launches:
                slots, addresses = arguments.ready
                fill(slots, _FIRST_POINTER, *pointers)
                launch_kernel(handle, blocks, 1, 1, block, 1, 1, 0, stream.ptr, addresses, 0)

        return run

    def bind_thread(self) -> None:
        """The driver launches in the thread's context, which a thread gets from its first real call of the runtime."""
        if not hasattr(self._threads, "is_bound"):
            with self.selected():
                self._cupy.cuda.runtime.memGetInfo()
            self._threads.is_bound = True

    def selected(self) -> Any:
        return self._cupy.cuda.Device(self.index)

    def stream(self) -> Any:
        return self._cupy.cuda.get_current_stream(self.index)

    def synchronize(self) -> None:
        self.selected().synchronize()

    def free_bytes(self) -> int:
        with self.selected():
            return int(self._cupy.cuda.runtime.memGetInfo()[0] + self._cupy.get_default_memory_pool().free_bytes())

    def trim(self) -> None:
        with self.selected():
            self._cupy.get_default_memory_pool().free_all_blocks()

    def allocate(self, nbytes: int) -> Any:
        with self.selected():
            return self._cupy.empty(nbytes, np.uint8)

    def view(self, buffer: Any, offset: int, tensor: Tensor) -> Any:
        start = buffer.data + offset if tensor.size else buffer.data
        return self._cupy.ndarray(tensor.shape, numpy_dtype(tensor.dtype), start, tensor.strides)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def upload(self, array: NDArray[Any]) -> Any:
        with self.selected():
            return self._cupy.asarray(array, blocking=True)

    def download(self, array: Any) -> NDArray[Any]:
        with self.selected():
            return np.asarray(array.get(order="A"))

    def turns(self) -> Turns:
        with self.selected():
            return _StreamTurns(self._cupy.cuda)

    def recorded(self, work: Callable[[Stream], None]) -> Callable[[Stream], None]:
        """One graph, which spares the host its launches. Where capture fails, the work as it is."""
        cuda = self._cupy.cuda
        try:
            with self.selected(), cuda.Stream(non_blocking=True) as own:
                own.begin_capture()
                try:
                    work(own)
                finally:
                    graph = own.end_capture()
        except RuntimeError as error:
            log.info("running without a graph: %s", error)
            return work
        return lambda stream: cuda.runtime.graphLaunch(graph.graphExec, stream.ptr)

    def time(self, calls: Sequence[Callable[[], object]], samples: int) -> list[float]:
        def one_by_one(stream: Stream) -> None:
            for call in calls:
                call()

        cuda = self._cupy.cuda
        self.stream().synchronize()
        with self.selected(), cuda.Stream(non_blocking=True) as stream:
            replay = self.recorded(one_by_one)
            replay(stream)
            events = [cuda.Event() for _ in range(samples + 1)]
            events[0].record(stream)
            for event in events[1:]:
                replay(stream)
                event.record(stream)
            stream.synchronize()
            return [cuda.get_elapsed_time(*events[i : i + 2]) / 1e3 / len(calls) for i in range(samples)]
