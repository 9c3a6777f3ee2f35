"""What every device offers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._devices.kernel_cache import compiler_lock, load_kernel
from pyhipdnn.kernels.lang.launch import CodeObject, Kernel, Launch


class Stream(Protocol):
    @property
    def ptr(self) -> int: ...


Run = Callable[[Sequence[int], int, Stream], None]
"""Work made ready: takes the operands' addresses, the workspace's address and the stream. It does not wait."""


@dataclass(frozen=True)
class Traits:
    """What kernels and cost estimates need to know of a device. It need not be present."""

    target: str
    """"cpu", "cuda" or "hip"."""
    arch: str
    name: str
    units: int
    """Cores in use, or multiprocessors."""
    wave: int
    """Work-items that run in lockstep."""
    max_block: int
    max_items: int
    """The most work-items in one launch."""
    vector_bytes: int
    cache_bytes: int
    bandwidth: float
    """Bytes read plus written per second by a large copy."""
    instruction_rate: float
    """float32 operations on one element per second, all units together."""
    launch_seconds: float

    @functools.cached_property
    def is_gpu(self) -> bool:
        return self.target != "cpu"


class Turns:
    """Orders work that shares memory but may come on any stream. On the CPU, work is done once its call returns."""

    def taken(self, stream: Stream) -> AbstractContextManager[object]:
        """What is queued inside follows the last turn's work."""
        return nullcontext()

    def wait(self) -> None:
        """Until the last turn's work is done."""


class Device(ABC):
    kind: str
    """"cpu" or "gpu"."""
    index: int = 0
    is_present = True

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.loaded: dict[Kernel, Any] = {}
        """What `load_code` gave for each kernel. None is ever unloaded: a captured graph may still launch it."""

    def __str__(self) -> str:
        return f"GPU {self.index}" if self.kind == "gpu" else "the CPU"

    @property
    def description(self) -> str:
        """For people. The name in the traits is what cost tables know it by."""
        traits = self.traits
        if traits.is_gpu:
            return f"{traits.name} ({traits.arch})"
        return f"the CPU, with {traits.units} thread{'s' * (traits.units > 1)}"

    def function(self, kernel: Kernel) -> Any:
        if function := self.loaded.get(kernel):
            return function
        with compiler_lock:
            if kernel not in self.loaded:
                self.loaded[kernel] = load_kernel(kernel, self.traits.target, self.traits.arch, self.load_code)
            return self.loaded[kernel]

    @abstractmethod
    def load_code(self, code: CodeObject) -> Any:
        """The kernel in the form that this device launches. Raises Unavailable."""

    @abstractmethod
    def load(self, launch: Launch) -> Run:
        """Compile the kernel or take it from a cache, and bind its scalars. Raises Unavailable."""

    @abstractmethod
    def selected(self) -> AbstractContextManager[object]:
        """Makes this the calling thread's current device."""

    @abstractmethod
    def stream(self) -> Stream:
        """The current stream of the device's own array library, NumPy or CuPy."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """An uninitialised uint8 array, aligned to at least 16 bytes."""

    @abstractmethod
    def view(self, buffer: Any, offset: int, tensor: Tensor) -> Any:
        """An array laid out as `tensor`, whose first element lies `offset` bytes into `buffer`."""

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Any:
        """A copy of a C-ordered host array on this device."""

    @abstractmethod
    def download(self, array: Any) -> NDArray[Any]:
        """A copy on the host, after the current stream's work."""

    @abstractmethod
    def time(self, calls: Sequence[Callable[[], object]], samples: int) -> list[float]:
        """Seconds per call, once for each of `samples` passes through all of `calls`.

        The calls must be warm and use the current stream. Give them different buffers to defeat the cache.
        """

    def turns(self) -> Turns:
        return Turns()

    def recorded(self, work: Callable[[Stream], None]) -> Callable[[Stream], None]:
        """The same work in a form that is cheaper to repeat. It must be warm, and have fixed addresses."""
        return work

    def trim(self) -> None:  # noqa: B027
        """Gives unused pooled memory back to the driver, so that other libraries can have it."""

    def place(self, tensor: Tensor, values: NDArray[Any]) -> Any:
        """A new array with exactly `tensor`'s strides and alignment that holds `values`."""
        offset, nbytes = footprint(tensor)
        staged = np.zeros(nbytes, np.uint8)
        np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), staged, offset, tensor.strides)[...] = values
        return self.view(self.upload(staged), offset, tensor)


def footprint(tensor: Tensor) -> tuple[int, int]:
    """The offset that gives `tensor` exactly its alignment in an aligned buffer, and that buffer's size."""
    low, high = tensor.span
    offset = -(low // 16) * 16 + tensor.alignment % 16
    return offset, offset + high
