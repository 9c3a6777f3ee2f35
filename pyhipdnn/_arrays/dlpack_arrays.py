"""Any other array of the array API standard, seen through DLPack as a NumPy or a CuPy array.

On a GPU the work goes on CuPy's current stream. `cupy.from_dlpack` names that stream to the array's library, by
CUDA's or ROCm's numbering, and the library makes it wait for the array; `from_dlpack` does the same in reverse.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pyhipdnn._arrays.base import Allocator, ArrayLibrary, Signature, is_capturing
from pyhipdnn._arrays.numpy_arrays import NUMPY
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor, dense_steps, numpy_dtype
from pyhipdnn._devices import Device, Stream

_CPU, _CUDA, _ROCM, _CUDA_MANAGED = 1, 2, 10, 13
_HOST_ALIGNMENT = 64
"""JAX copies host memory that has less."""


class DLPackArrays(ArrayLibrary):
    def __init__(self, namespace: Any, *, is_mutable: bool) -> None:
        self._namespace, self._is_mutable = namespace, is_mutable
        self._places: dict[Device, Any] = {}

    def admit(self, name: str, array: Any) -> None:
        if not hasattr(self._namespace, "from_dlpack"):
            raise TypeError(f"{name} is a {type(array).__name__}, whose namespace has no from_dlpack")
        try:
            _view(array)
        except Exception as error:  # each library has its own
            raise TypeError(f"{name} cannot be shared through DLPack: {error}") from error

    def describe(self, array: Any) -> tuple[int, Signature]:
        library, view = _seen(array)
        address, signature = library.describe(view)
        return address, (self, signature)

    def tensor(self, name: str, array: Any, dtypes: Sequence[str] = FLOAT_DTYPES) -> Tensor:
        library, view = _seen(array)
        return library.tensor(name, view, dtypes)

    def device(self, array: Any) -> Device:
        library, view = _seen(array)
        return library.device(view)

    def is_writable(self, array: Any) -> bool:
        library, view = _seen(array)
        return self._is_mutable and library.is_writable(view)

    def buffer(self, name: str, array: Any) -> tuple[int, int]:
        if not self.is_writable(array):
            raise ValueError(f"{name} is read-only")
        library, view = _seen(array)
        return library.buffer(name, view)

    def stream(self, device: Device) -> Stream | None:
        if device.kind == "cpu":
            return device.stream()
        from pyhipdnn._arrays.cupy_arrays import CUPY

        return CUPY.stream(device)

    def allocator(self, tensor: Tensor, device: Device) -> Allocator:
        strides = tuple(step * tensor.itemsize for step in dense_steps(tensor.shape, tensor.order))

        def allocate() -> tuple[Any, int]:
            memory = self._bytes(tensor.nbytes, device)
            # Not `device.view`: JAX refuses the stride 0 that a Tensor gives an axis of length 1.
            data = memory if device.kind == "cpu" else memory.data
            view = type(memory)(tensor.shape, numpy_dtype(tensor.dtype), data, strides=strides)
            return view, device.address(view)

        return allocate

    def scratch(self, nbytes: int, device: Device) -> tuple[Any, int]:
        memory = self._bytes(nbytes, device)
        return memory if device.kind == "cpu" else _Scratch(device, memory), device.address(memory)

    def _bytes(self, nbytes: int, device: Device) -> Any:
        if device.kind == "cpu":
            memory = device.allocate(nbytes + _HOST_ALIGNMENT)
            return memory[-device.address(memory) % _HOST_ALIGNMENT :][:nbytes]
        if is_capturing(device.stream()):
            raise RuntimeError(f"arrays of {self._namespace.__name__} cannot be allocated while a graph is captured")
        if not (nbytes and hasattr(self._namespace, "empty")):
            return device.allocate(nbytes)
        if device not in self._places:
            self._places[device] = self._namespace.from_dlpack(device.allocate(1)).device
        return _view(self._namespace.empty(nbytes, dtype=self._namespace.uint8, device=self._places[device]))

    def needs_notice(self, *, writes: bool) -> bool:
        return True

    def queued(self, device: Device, read: Sequence[Any], written: Sequence[Any]) -> None:
        if device.kind == "gpu" and not is_capturing(device.stream()):
            views = [_view(array) for array in (*read, *written)]
            _keep_until_done(device, views)
            for view in views[len(read) :]:
                self._namespace.from_dlpack(view)  # makes the library's stream wait for ours

    def deliver(self, result: Any, like: Any) -> Any:
        if not isinstance(result, np.ndarray):
            _keep_until_done(_library_of(result).device(result), result)
        is_beyond_dlpack = isinstance(result, np.ndarray) and result.dtype.name == "bfloat16"
        array = self._namespace.asarray(result) if is_beyond_dlpack else self._namespace.from_dlpack(result)
        # A library may have several devices that are all the CPU to DLPack.
        place = getattr(like, "device", None)
        return array if getattr(array, "device", None) == place else array.to_device(place)


def _view(array: Any) -> Any:
    kind, _ = array.__dlpack_device__()
    if kind == _CPU:
        # NumPy has bfloat16 only through ml_dtypes, which its from_dlpack does not know.
        is_beyond_dlpack = "bfloat16" in str(getattr(array, "dtype", ""))
        return np.asarray(array, copy=False) if is_beyond_dlpack else np.from_dlpack(array)
    if kind not in (_CUDA, _ROCM, _CUDA_MANAGED):
        raise BufferError(f"device type {int(kind)} is neither the CPU nor an AMD or NVIDIA GPU")
    import cupy

    return cupy.from_dlpack(array)


def _seen(array: Any) -> tuple[ArrayLibrary, Any]:
    view = _view(array)
    return _library_of(view), view


def _library_of(view: Any) -> ArrayLibrary:
    if isinstance(view, np.ndarray):
        return NUMPY
    from pyhipdnn._arrays.cupy_arrays import CUPY

    return CUPY


class _Scratch:
    """Outlives its last reference for as long as the work that is queued by then."""

    def __init__(self, device: Device, memory: Any) -> None:
        self._held = device, memory

    def __del__(self) -> None:
        _keep_until_done(*self._held)


@functools.cache
def _keeper() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="pyhipdnn-keeper")


def _keep_until_done(device: Device, views: object) -> None:
    """The library's allocator knows nothing of our stream, and would reuse the memory of a dropped array at once."""
    from cupy.cuda import Event

    with device.selected():
        event = Event(block=True, disable_timing=True)
        event.record(device.stream())

    def wait(views: object) -> None:
        with device.selected():
            event.synchronize()

    try:
        _keeper().submit(wait, views)
    except RuntimeError:  # the interpreter is shutting down
        wait(views)
