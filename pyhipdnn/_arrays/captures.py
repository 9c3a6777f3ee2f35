"""Memory for calls that are being captured in a GPU graph.

A pool would hand such memory to someone else while the graph still uses it, and nothing tells us when a graph dies.
So it is kept for good. HIP's own allocation nodes would avoid that, but up to ROCm 7 they map memory at every replay.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from pyhipdnn._arrays.base import ArrayLibrary, is_capturing
from pyhipdnn._devices import Device, Stream

_RELAXED = 2
_kept: list[Any] = []
_workspaces: dict[tuple[int, int], Any] = {}
"""By capture and stream. Those calls run one after another, so they share one."""


def scratch(library: ArrayLibrary, nbytes: int, device: Device, stream: Stream) -> tuple[Any, int]:
    """Memory for one call on `stream`, and its address. The caller drops it as soon as the work is queued."""
    if not is_capturing(stream):
        return library.scratch(nbytes, device)
    with relaxed():
        if _is_own_capture(library, device, capture := _capture_number(stream)):
            return library.scratch(nbytes, device)
        memory = _workspaces.get((capture, stream.ptr), ())
        if len(memory) < nbytes:
            memory = _workspaces[capture, stream.ptr] = device.allocate(max(nbytes, 2 * len(memory)))
            _kept.append(memory)
    return memory, device.address(memory)


def captured_result(library: ArrayLibrary, allocate: Any, device: Device, stream: Stream) -> tuple[Any, int]:
    """A new result. Its caller may drop it, as in `relu(conv(x, w))`."""
    with relaxed():
        array, address = allocate()
        if not _is_own_capture(library, device, _capture_number(stream)):
            _kept.append(array)
    return array, address


def keep(owner: object) -> None:
    """Of other memory that the graph reads."""
    _kept.append(owner)


@functools.lru_cache(16)
def _is_own_capture(library: ArrayLibrary, device: Device, capture: int) -> bool:
    return library.allocates_for_a_graph(device)


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """In the strict mode that PyTorch captures in, a pool that had to grow, or a wait, would end the capture."""
    mode = ctypes.c_int(_RELAXED)
    _call("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        _call("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))


def _capture_number(stream: Stream) -> int:
    status, number = ctypes.c_int(), ctypes.c_uint64()
    _call("StreamGetCaptureInfo_v2", ctypes.c_void_p(stream.ptr), *map(ctypes.byref, (status, number)), *[None] * 3)
    return number.value


def _call(name: str, *arguments: object) -> None:
    library, prefix = _driver()
    if status := library[prefix + name](*arguments):
        raise RuntimeError(f"{prefix}{name} failed with status {status}")


@functools.cache
def _driver() -> tuple[ctypes.CDLL, str]:
    """CuPy has neither call. Through its own module, the loader finds the very HIP runtime that it uses."""
    from cupy_backends.cuda.api import runtime

    return (ctypes.CDLL(runtime.__file__), "hip") if runtime.is_hip else (ctypes.CDLL("libcuda.so.1"), "cu")
