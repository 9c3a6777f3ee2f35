"""Tensors between guard zones. All work on their memory is done on the device, on unsigned words."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._core.tensor import Tensor, numpy_dtype
from pyhipdnn._devices import Device, cpu
from pyhipdnn._devices.base import footprint

GUARD_BYTES = 4096
NAN_POISON = 0xFF
"""Bytes that are NaN in every dtype, at any alignment."""
HUGE_POISON = 0x7B
"""Bytes that are a huge finite number in every dtype."""

Index = Sequence[NDArray[np.int64]]
"""One array of coordinates for each axis. They broadcast against each other."""


def buffer_bytes(tensor: Tensor) -> int:
    return -(-footprint(tensor)[1] // 8) * 8 + 2 * GUARD_BYTES


def _any(mask: Any) -> bool:
    return bool(mask.size and mask.view(np.uint8).max())  # CuPy has `max` precompiled, unlike `any`


class GuardedArray:
    def __init__(self, tensor: Tensor, device: Device) -> None:
        self.tensor, self._device = tensor, device
        self.library = importlib.import_module("cupy" if device.kind == "gpu" else "numpy")
        self._offset = GUARD_BYTES + footprint(tensor)[0]
        self._buffer = device.allocate(buffer_bytes(tensor))
        self.address = device.address(self._buffer) + self._offset
        # A GPU cannot load an element that is split, so such an element counts as several smaller words.
        self._unit = math.gcd(tensor.itemsize, tensor.alignment, *tensor.strides)
        self._words = self._buffer.view(f"u{self._unit}")
        moving = [axis for axis in tensor.order if tensor.strides[axis]]
        self._elements = self.library.lib.stride_tricks.as_strided(
            self._words[(self._offset + tensor.span[0]) // self._unit :],
            (*(tensor.shape[axis] for axis in moving), tensor.itemsize // self._unit if tensor.size else 0),
            (*(abs(tensor.strides[axis]) for axis in moving), self._unit),
        )
        self.poison(NAN_POISON)

    @property
    def array(self) -> Any:
        return self._device.view(self._buffer, self._offset, self.tensor)

    def poison(self, byte: int) -> None:
        """Fills the elements, the gaps between them and the guard zones."""
        self._poison = bytes([byte])
        self._buffer.view(np.uint64).fill(self._poison_word(8))

    def _poison_word(self, nbytes: int) -> Any:
        return np.frombuffer(self._poison * nbytes, f"u{nbytes}")[0]

    def tile(self, block: NDArray[Any]) -> None:
        """Fills the elements, in the order of memory, with repetitions of `block`."""
        if count := self._elements.size:
            words = self._device.upload(block.view(self._words.dtype))
            self._elements[...] = self.library.tile(words, -(-count // words.size))[:count].reshape(
                self._elements.shape
            )

    def _word_indices(self, index: Index) -> Any:
        terms = sorted((i * (s // self._unit) for i, s in zip(index, self.tensor.strides, strict=True)), key=np.size)
        first = np.asarray(sum(terms, np.int64(self._offset // self._unit)))
        return self._device.upload(first[..., None] + np.arange(self.tensor.itemsize // self._unit))

    def gather(self, index: Index) -> NDArray[np.float64]:
        words = np.ascontiguousarray(self._device.download(self._words.take(self._word_indices(index))))
        return as_float64(words.view(numpy_dtype(self.tensor.dtype))[..., 0])

    def holds_poison(self, index: tuple[int, ...]) -> bool:
        words = self._words.take(self._word_indices([np.array(i) for i in index]))
        return not _any(words != self._poison_word(self._unit))

    def scatter(self, index: Index, values: NDArray[np.float64]) -> None:
        words = np.ascontiguousarray(values.astype(numpy_dtype(self.tensor.dtype)))[..., None].view(self._words.dtype)
        self._words[self._word_indices(index)] = self._device.upload(words)

    def clear(self, axis: int, positions: NDArray[np.int64]) -> None:
        """Sets to 0 the slices at `positions` along `axis`."""
        stride, last = self.tensor.strides[axis], self.tensor.shape[axis] - 1
        outer = [other for other in self.tensor.order[: self.tensor.order.index(axis)] if self.tensor.strides[other]]
        for position in positions.tolist():
            place = (*(slice(None) for _ in outer), position if stride > 0 else last - position) if stride else ...
            self._elements[place].fill(0)

    def download(self) -> Any:
        """The whole tensor on the host, in its own dtype."""
        return cpu().view(self._device.download(self._buffer), self._offset, self.tensor)

    def snapshot(self) -> Any:
        """A copy of the buffer, guard zones included."""
        return self._buffer.view(np.uint64).copy()

    def restore(self, snapshot: Any) -> bool:
        """Puts a snapshot back, and returns whether anything had changed."""
        if changed := _any(self._buffer.view(np.uint64) != snapshot):
            self._buffer.view(np.uint64)[...] = snapshot
        return changed

    def bits(self) -> Any:
        """A copy of the elements alone."""
        return self._elements.copy()

    def differs_from(self, bits: Any) -> bool:
        return _any(self._elements != bits)

    def copy_from(self, other: "GuardedArray") -> None:
        """Takes the elements of an operand that has the same tensor."""
        self._elements[...] = other._elements

    def find_not_finite(self, *, infinity_too: bool) -> tuple[int, ...] | None:
        """The index of some NaN, or if asked some infinity."""
        tensor = self.tensor
        word = np.dtype(f"u{tensor.itemsize}")
        highest = np.array(np.inf, numpy_dtype(tensor.dtype)).view(word)[()] - word.type(infinity_too)
        whole = self._elements if tensor.is_whole else self.bits().view(word)
        magnitude = word.type(np.iinfo(word).max >> 1)
        if not _any((whole & magnitude) > highest):
            return None
        found = (self.download().view(word) & magnitude) > highest
        return tuple(map(int, np.unravel_index(found.argmax(), tensor.shape)))

    def find_stray_write(self) -> str | None:
        """Where a byte outside the elements has changed since `poison`. This poisons the elements again."""
        self._elements.fill(self._poison_word(self._unit))
        if not _any(self._buffer.view(np.uint64) != self._poison_word(8)):
            return None
        byte = int((self._device.download(self._buffer) != self._poison[0]).argmax()) - self._offset
        low, high = self.tensor.span
        if byte >= high:
            return f"past its end, from byte {byte - high} on"
        return f"{low - byte} bytes before its start" if byte < low else f"between its elements, at byte {byte}"


def as_float64(array: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return array.astype(np.float64)
