"""NumPy's arrays, on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyhipdnn._arrays.base import Allocator, ArrayLibrary, Signature, described, dtype_name, host_alignment
from pyhipdnn._core import checks
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor, numpy_dtype
from pyhipdnn._devices import Device, Stream, cpu

_ALIGNED_AND_WRITEABLE = 0x500
"""Bits of `flags.num`. Reading `flags.writeable` warns for a result of `np.broadcast_arrays`."""


class NumPyArrays(ArrayLibrary):
    def describe(self, array: Any) -> tuple[int, Signature]:
        return array.ctypes.data, (array.shape, array.strides, array.dtype, array.flags.num & _ALIGNED_AND_WRITEABLE)

    def tensor(self, name: str, array: Any, dtypes: Sequence[str] = FLOAT_DTYPES) -> Tensor:
        dtype = checks.dtype(name, dtype_name(array.dtype), dtypes)
        return described(dtype, array.shape, array.strides, host_alignment(array.flags.aligned))

    def device(self, array: Any) -> Device:
        return cpu()

    def allocator(self, tensor: Tensor, device: Device) -> Allocator:
        dtype, stored_shape = numpy_dtype(tensor.dtype), [tensor.shape[axis] for axis in tensor.order]
        axes = None if tensor.order == tuple(range(tensor.rank)) else np.argsort(tensor.order).tolist()

        def allocate() -> tuple[Any, int]:
            array = np.empty(stored_shape, dtype)
            return array.transpose(axes) if axes else array, array.ctypes.data

        return allocate

    def scratch(self, nbytes: int, device: Device) -> tuple[Any, int]:
        buffer = device.allocate(nbytes)
        return buffer, buffer.ctypes.data

    def stream(self, device: Device) -> Stream:
        return device.stream()

    def buffer(self, name: str, array: Any) -> tuple[int, int]:
        if not (array.flags.c_contiguous and array.flags.writeable) or array.dtype.hasobject:
            raise ValueError(f"{name} must be a contiguous, writable array of numbers")
        return array.ctypes.data, array.nbytes

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)


NUMPY = NumPyArrays()
