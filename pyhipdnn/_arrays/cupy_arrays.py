"""CuPy's arrays, on ROCm or CUDA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
from cupy.cuda import alloc, get_current_stream
from cupy.cuda.runtime import getDevice

from pyhipdnn._arrays.base import Allocator, ArrayLibrary, Signature, alignment, described, dtype_name
from pyhipdnn._core import checks
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor, dense_steps, numpy_dtype
from pyhipdnn._devices import Device, Stream, gpu


class CuPyArrays(ArrayLibrary):
    def describe(self, array: Any) -> tuple[int, Signature]:
        data = array.data
        address = data.ptr
        return address, (array.shape, array.strides, array.dtype, address & 15, data.device_id, "cupy")

    def tensor(self, name: str, array: Any, dtypes: Sequence[str] = FLOAT_DTYPES) -> Tensor:
        return described(
            checks.dtype(name, dtype_name(array.dtype), dtypes), array.shape, array.strides, alignment(array.data.ptr)
        )

    def device(self, array: Any) -> Device:
        return gpu(array.data.device_id)

    def allocator(self, tensor: Tensor, device: Device) -> Allocator:
        shape, dtype, nbytes, ndarray = tensor.shape, numpy_dtype(tensor.dtype), tensor.nbytes, cupy.ndarray
        strides = tuple(step * tensor.itemsize for step in dense_steps(shape, tensor.order))
        unusual_strides = None if tensor.is_dense(range(tensor.rank)) else strides

        def allocate() -> tuple[Any, int]:
            memory = alloc(nbytes)
            return ndarray(shape, dtype, memory, unusual_strides), memory.ptr

        return allocate

    def scratch(self, nbytes: int, device: Device) -> tuple[Any, int]:
        memory = alloc(nbytes)
        return memory, memory.ptr

    def stream(self, device: Device) -> Stream | None:
        index = device.index
        return get_current_stream(index) if getDevice() == index else None

    def buffer(self, name: str, array: Any) -> tuple[int, int]:
        if not array.flags.c_contiguous:
            raise ValueError(f"{name} must be a contiguous array")
        return array.data.ptr, array.nbytes


CUPY = CuPyArrays()
