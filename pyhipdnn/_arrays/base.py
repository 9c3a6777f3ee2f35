"""What a call needs from an array library."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from pyhipdnn._core.tensor import FLOAT_DTYPES, FULL_ALIGNMENT, Tensor
from pyhipdnn._devices import Device, Stream

Signature = tuple[Any, ...]
"""Everything about an array that a plan depends on. Cheap to make and to hash; only its library reads it."""
Allocator = Callable[[], tuple[Any, int]]
"""Returns a new array and its address."""


class ArrayLibrary(ABC):
    @abstractmethod
    def describe(self, array: Any) -> tuple[int, Signature]:
        """The array's address and signature. This runs in every call, and may raise if `admit` would."""

    @abstractmethod
    def tensor(self, name: str, array: Any, dtypes: Sequence[str] = FLOAT_DTYPES) -> Tensor:
        """Raises TypeError, naming the argument, unless the array has one of `dtypes`."""

    @abstractmethod
    def device(self, array: Any) -> Device: ...

    @abstractmethod
    def allocator(self, tensor: Tensor, device: Device) -> Allocator:
        """For results laid out as the dense `tensor`. It is called while `device` is current."""

    @abstractmethod
    def scratch(self, nbytes: int, device: Device) -> tuple[Any, int]:
        """Memory for one call on the current stream, and its address. It is dropped once the work is queued."""

    @abstractmethod
    def stream(self, device: Device) -> Stream | None:
        """The library's current stream, or None if `device` is not the calling thread's current one."""

    @abstractmethod
    def buffer(self, name: str, array: Any) -> tuple[int, int]:
        """The address and size in bytes of a contiguous, writable array of any dtype."""

    def allocates_for_a_graph(self, device: Device) -> bool:
        """During a capture: whether new memory belongs to the graph, as it does if this library began the capture."""
        return False

    def is_writable(self, array: Any) -> bool:
        """Must follow from the signature."""
        return True

    def admit(self, name: str, array: Any) -> None:
        """Raises, naming the argument, unless the array is plain memory. Must follow from the signature."""
        return

    def resolved(self, array: Any) -> Any:
        """The array, or a copy of one whose memory does not hold its values."""
        return array

    def needs_notice(self, *, writes: bool) -> bool:
        """Whether `queued` or `deliver` has work in a call that `writes` to the caller's arrays, or does not."""
        return False

    def queued(self, device: Device, read: Sequence[Any], written: Sequence[Any]) -> None:
        """Hears that this library's stream now has work on these arrays of its own."""
        return

    def deliver(self, result: Any, like: Any) -> Any:
        """What the caller gets for an array from `allocator`, once the work that fills it is queued."""
        return result


@functools.lru_cache(64)
def dtype_name(dtype: Any) -> str:
    """NumPy spells out a dtype's name anew each time, which takes as long as a small call."""
    return str(dtype.name if dtype.isnative else f"byte-swapped {dtype.name}")


described = functools.lru_cache(1024)(Tensor)
"""A new shape of x usually comes with the same weights as before."""


def alignment(address: int) -> int:
    return (address | 16) & -(address | 16)


def host_alignment(is_aligned: bool) -> int:
    """CPU kernels take vectors from any element's address, so only a split element is another problem."""
    return FULL_ALIGNMENT if is_aligned else 1


def is_capturing(stream: Stream) -> bool:
    if not stream.ptr:  # the CPU's, or the default stream, which cannot be captured
        return False
    from cupy.cuda import runtime

    return bool(runtime.streamIsCapturing(stream.ptr))
