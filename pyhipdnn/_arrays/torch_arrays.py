"""PyTorch's tensors, on the CPU, ROCm or CUDA. They are read directly, which costs less than DLPack's capsules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import is_grad_enabled
from torch._C import _is_tracing
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from pyhipdnn._arrays.base import Allocator, ArrayLibrary, Signature, alignment, described, host_alignment
from pyhipdnn._core import checks
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor, dense_steps
from pyhipdnn._devices import Device, Stream, cpu, gpu


class _RawStream(NamedTuple):
    ptr: int


class TorchArrays(ArrayLibrary):
    def describe(self, array: Any) -> tuple[int, Signature]:
        address = array.data_ptr()
        offset = address & 15 if address else None
        is_refused = (array.requires_grad and is_grad_enabled()) or array.is_neg() or _has_tangent(array)
        layout = None if is_refused or _is_tracing() else (array.shape, array.stride())
        return address, (array.dtype, layout, array.device, offset)

    def admit(self, name: str, array: Any) -> None:
        if _has_tangent(array):
            raise TypeError(f"{name} has a tangent, which this function would lose; use pyhipdnn.torch")
        if array.requires_grad and is_grad_enabled():
            raise TypeError(
                f"{name} requires a gradient, which this function would lose. For inference, call it under "
                "torch.no_grad() or torch.inference_mode(). To train, keep PyTorch's own layer and use "
                'torch.compile(model, backend="pyhipdnn"), or call pyhipdnn.torch\'s function'
            )
        if _is_tracing():
            raise TypeError(f"{name} is being traced, and the trace would miss this call; use pyhipdnn.torch")
        if array.device.type not in ("cpu", "cuda"):
            raise TypeError(f"{name} must be on the CPU or an AMD or NVIDIA GPU, not on {array.device}")
        if array.is_nested or array.layout != torch.strided:
            raise TypeError(f"{name} must be a strided tensor, not {'nested' if array.is_nested else array.layout}")
        if not _has_memory(array):
            raise TypeError(f"{name} has no memory of its own, as under torch.vmap; use pyhipdnn.torch")
        if array.is_neg():
            raise ValueError(f"{name} is a negated view, whose memory has the other sign; pass {name}.resolve_neg()")
        if array.is_cuda and (target := self.device(array).traits.target) != ("hip" if torch.version.hip else "cuda"):
            raise TypeError(f"{name} is on a GPU of another vendor than that of CuPy, which was built for {target}")

    def resolved(self, array: Any) -> Any:
        return array.resolve_neg() if array.is_neg() else array

    def tensor(self, name: str, array: Any, dtypes: Sequence[str] = FLOAT_DTYPES) -> Tensor:
        dtype = checks.dtype(name, str(array.dtype).removeprefix("torch."), dtypes)
        address, itemsize = array.data_ptr(), array.element_size()
        aligned_to = alignment(address) if array.is_cuda else host_alignment(address % itemsize == 0)
        return described(dtype, tuple(array.shape), tuple(step * itemsize for step in array.stride()), aligned_to)

    def device(self, array: Any) -> Device:
        return gpu(array.device.index) if array.is_cuda else cpu()

    def allocator(self, tensor: Tensor, device: Device) -> Allocator:
        shape, steps = tensor.shape, dense_steps(tensor.shape, tensor.order)
        dtype, place = getattr(torch, tensor.dtype), _place(device)

        def allocate() -> tuple[Any, int]:
            array = torch.empty_strided(shape, steps, dtype=dtype, device=place)
            return array, array.data_ptr()

        return allocate

    def scratch(self, nbytes: int, device: Device) -> tuple[Any, int]:
        memory = torch.empty(nbytes, dtype=torch.uint8, device=_place(device))
        return memory, memory.data_ptr()

    def allocates_for_a_graph(self, device: Device) -> bool:
        _alive, address = self.scratch(1, device)
        segments: Any = torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
        return any(any(s["segment_pool_id"]) for s in segments if 0 <= address - s["address"] < s["total_size"])

    def stream(self, device: Device) -> Stream | None:
        if device.kind == "cpu":
            return device.stream()
        current_device, current_stream = _gpu_queries()
        return _RawStream(current_stream(device.index)) if current_device() == device.index else None

    def buffer(self, name: str, array: Any) -> tuple[int, int]:
        if not array.is_contiguous():
            raise ValueError(f"{name} must be a contiguous array")
        return array.data_ptr(), array.nbytes

    def needs_notice(self, *, writes: bool) -> bool:
        return writes

    def queued(self, device: Device, read: Sequence[Any], written: Sequence[Any]) -> None:
        for array in written:
            increment_version(array)  # so that autograd refuses a backward pass through the old values


def _has_tangent(array: Any) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None  # type: ignore[no-untyped-call]


def _has_memory(array: Any) -> bool:
    try:
        return bool(array.untyped_storage().data_ptr() or not array.numel())
    except RuntimeError:
        return False


@functools.cache
def _place(device: Device) -> torch.device:
    # PyTorch calls ROCm's GPUs "cuda" too.
    return torch.device("cpu") if device.kind == "cpu" else torch.device("cuda", device.index)


@functools.cache
def _gpu_queries() -> tuple[Callable[[], int], Callable[[int], int]]:
    from cupy.cuda.runtime import getDevice

    # What Triton and Inductor use: torch.cuda.current_stream builds an object that costs as much as a launch.
    return getDevice, torch._C._cuda_getCurrentRawStream


TORCH = TorchArrays()
