"""Blocks of tensors as stacks of matrices that BLAS accepts, in place where the strides allow it.

Axes have names: "n" the batch, "g" the groups, "c" and "k" a group's input and output channels, and for spatial axis 0
"i0" the image's pixels, "o0" the response's and "r0" the filter's taps.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._ops.conv.blas.sums import Array

Axes = tuple[str, ...]
Sizes = Mapping[str, int]
Box = dict[str, range]

# One buffer over the whole address space, so that a view of raw memory costs one call.
_LOWEST_ADDRESS = 1
_MEMORY = memoryview((ctypes.c_char * 2**62).from_address(_LOWEST_ADDRESS))
_CACHE_LINE = 64

# What NumPy takes to copy: for each element, and for each run of its innermost loop.
DENSE_SECONDS, _STRIDED_SECONDS, _CONVERT_SECONDS, RUN_SECONDS = 0.1e-9, 0.5e-9, 1e-9, 5e-9


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] | None = None) -> Array:
    return np.ndarray(shape, dtype, _MEMORY, address - _LOWEST_ADDRESS, strides)


class StridedMemory(NamedTuple):
    dtype: np.dtype[Any]
    strides: Sizes
    """In bytes; the tensor is broadcast along any other axis."""
    is_whole: bool = True

    def view(self, address: int, box: Box, axes: Axes) -> Array:
        strides = [self.strides.get(axis, 0) for axis in axes]
        address += sum(box[axis].start * stride for axis, stride in zip(axes, strides, strict=True))
        return array_at(address, [len(box[axis]) for axis in axes], self.dtype, strides)


@dataclass
class Blocking:
    """How the axes are cut into blocks, and the scratch memory that one thread needs for a block."""

    extents: Sizes
    block: Sizes
    dtype: np.dtype[Any]
    """The compute dtype."""
    nbytes: int = 0

    def size(self, axes: Axes) -> int:
        return math.prod([self.block[axis] for axis in axes])

    def count(self, axes: Axes) -> int:
        return math.prod([-(-self.extents[axis] // self.block[axis]) for axis in axes])

    def box(self, axes: Axes, index: int) -> Box:
        """One of the `count(axes)` blocks."""
        box = {}
        for axis in reversed(axes):
            extent, block = self.extents[axis], self.block[axis]
            index, position = divmod(index, -(-extent // block))
            box[axis] = range(position * block, min((position + 1) * block, extent))
        return box

    def reserve(self, elements: int) -> int:
        """The offset of new room in the scratch memory."""
        offset = self.nbytes
        self.nbytes += -(-elements * self.dtype.itemsize // _CACHE_LINE) * _CACHE_LINE
        return offset


class Stack:
    """The shape of a block as one matrix for each group, stored by rows or by columns."""

    def __init__(self, blocking: Blocking, rows: Axes, columns: Axes, by_columns: bool) -> None:
        self.rows, self.columns, self.by_columns = rows, columns, by_columns
        self.axes = ("g", *rows, *columns)
        self.size = blocking.size(self.axes)
        self._dtype = blocking.dtype

    def shape(self, box: Box) -> list[int]:
        return [math.prod([len(box[axis]) for axis in axes]) for axes in (("g",), self.rows, self.columns)]

    def dense(self, address: int, box: Box) -> Array:
        groups, rows, columns = self.shape(box)
        if self.by_columns:
            return array_at(address, (groups, columns, rows), self._dtype).mT
        return array_at(address, (groups, rows, columns), self._dtype)

    def unfolded(self, matrices: Array, box: Box) -> Array:
        return matrices.reshape([len(box[axis]) for axis in self.axes])


class _Run(NamedTuple):
    """The innermost of some axes that NumPy can walk in one loop."""

    length: int
    stride: int
    is_all: bool


def _run(layout: StridedMemory, axes: Axes, blocking: Blocking) -> _Run:
    moving = [axis for axis in reversed(axes) if blocking.block[axis] > 1]
    stride = layout.strides[moving[0]] if moving else layout.dtype.itemsize
    length, is_uncut = 1, True
    for axis in moving:
        if not is_uncut or layout.strides[axis] != length * stride:
            return _Run(length, stride, False)
        length *= blocking.block[axis]
        is_uncut = blocking.block[axis] == blocking.extents[axis]
    return _Run(length, stride, True)


class Matrices(Stack):
    """A block of an operand. It passes through scratch memory unless BLAS can use it where it lies."""

    def __init__(
        self, layout: StridedMemory, blocking: Blocking, rows: Axes, columns: Axes, *, staged: bool = False
    ) -> None:
        itemsize, converts = layout.dtype.itemsize, layout.dtype != blocking.dtype
        down, across = _run(layout, rows, blocking), _run(layout, columns, blocking)

        def seconds(run: _Run) -> float:
            each = DENSE_SECONDS if run.stride == itemsize else _STRIDED_SECONDS
            return each + converts * _CONVERT_SECONDS + RUN_SECONDS / run.length

        def suits_blas(inner: _Run, outer: _Run) -> bool:
            return inner.stride == itemsize and (outer.length == 1 or outer.stride >= inner.length * itemsize)

        usable = not (staged or converts) and layout.is_whole and down.is_all and across.is_all
        self.in_place = usable and (suits_blas(across, down) or suits_blas(down, across))
        by_columns = not suits_blas(across, down) if self.in_place else seconds(down) < seconds(across)
        super().__init__(blocking, rows, columns, by_columns)
        self.layout = layout
        self.offset = blocking.reserve(0 if self.in_place else self.size)
        self.copy_seconds = 0 if self.in_place else self.size * seconds(down if by_columns else across)

    def place(self, address: int, box: Box, scratch: int) -> Array:
        """Where BLAS finds or leaves the block."""
        if self.in_place:
            return self.layout.view(address, box, self.axes).reshape(self.shape(box))
        return self.dense(scratch + self.offset, box)

    def load(self, address: int, box: Box, scratch: int) -> Array:
        matrices = self.place(address, box, scratch)
        if not self.in_place:
            self.unfolded(matrices, box)[...] = self.layout.view(address, box, self.axes)
        return matrices

    def store(self, matrices: Array, address: int, box: Box) -> None:
        if not self.in_place:
            self.layout.view(address, box, self.axes)[...] = self.unfolded(matrices, box)
