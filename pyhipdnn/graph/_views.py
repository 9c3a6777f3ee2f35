"""The memory that a plan's steps read and write, before any of it has an address."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from pyhipdnn._arrays.base import alignment
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._tensors import Declared, Shape


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """One of the caller's arrays, a constant, or else a dense part of the workspace."""

    tensor: Tensor
    declared: Declared | None = None
    content: Callable[[], ArrayLike] | None = None
    """A constant's elements. They are made only when a plan is."""

    @property
    def value(self) -> float | None:
        """Of a by-value scalar that the graph holds."""
        return self.declared.constant if self.declared and self.declared.is_constant else None

    @property
    def is_given(self) -> bool:
        return not self.content and self.declared is not None and not self.declared.virtual

    @property
    def is_temporary(self) -> bool:
        return not self.content and not self.is_given

    def view(self) -> View:
        return View(self, self.tensor)


class View(NamedTuple):
    buffer: Buffer
    tensor: Tensor
    offset: int = 0

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def _with(self, shape: Shape, strides: tuple[int, ...], shift: int = 0) -> View:
        tensor = Tensor(self.dtype, shape, strides, min(self.tensor.alignment, alignment(shift)))
        return View(self.buffer, tensor, self.offset + shift)

    def broadcast(self, shape: Shape) -> View:
        return self._replace(tensor=self.tensor.broadcast(shape))

    def without_repeats(self) -> View:
        """What it is a broadcast of."""
        strides = self.tensor.strides
        return self._with(
            tuple(n if stride else min(n, 1) for n, stride in zip(self.shape, strides, strict=True)), strides
        )

    def shaped(self, shape: Shape) -> View:
        """With axes of length 1 added or dropped."""
        strides = (stride for n, stride in zip(self.shape, self.tensor.strides, strict=True) if n != 1)
        return self._with(shape, tuple(0 if n == 1 else next(strides) for n in shape))

    def split(self, axis: int, count: int) -> View:
        """With two axes for this one, of which the first has length `count`."""
        shape, strides, rest = list(self.shape), list(self.tensor.strides), self.shape[axis] // count
        shape[axis : axis + 1], strides[axis:axis] = (count, rest), [strides[axis] * rest]
        return self._with(tuple(shape), tuple(strides))

    def cropped(self, starts: Sequence[int], shape: Shape) -> View:
        strides = self.tensor.strides
        return self._with(shape, strides, sum(start * stride for start, stride in zip(starts, strides, strict=True)))

    def along_channels(self, shape: Shape) -> View:
        """The vector of what this view, broadcast to `shape`, holds for each channel."""
        return self._with(shape[1:2], self.broadcast(shape).tensor.strides[1:2])

    def reshaped(self, shape: Shape) -> View:
        """The memory of a dense view, read in C order."""
        return self._with(shape, Tensor.dense(self.tensor.dtype, shape).strides)

    def permuted(self, axes: Sequence[int]) -> View:
        return self._replace(tensor=self.tensor.arranged(axes))

    def sliced(self, axis: int, positions: range) -> View:
        shape, strides = list(self.shape), list(self.tensor.strides)
        shape[axis], strides[axis] = len(positions), positions.step * strides[axis]
        return self._with(tuple(shape), tuple(strides), positions[0] * self.tensor.strides[axis] if positions else 0)

    def regrouped(self, shape: Shape) -> View | None:
        """The same elements in C order under another shape of the same size, if the strides allow it."""
        if not self.tensor.size:
            return self._with(shape, (0,) * len(shape))
        old = [(n, stride) for n, stride in zip(self.shape, self.tensor.strides, strict=True) if n > 1]
        strides, left, step = [], 1, 0
        for n in reversed(shape):
            while left % n:
                length, stride = old.pop()
                if left > 1 and stride != left * step:
                    return None
                left, step = left * length, step if left > 1 else stride
            strides.append(step)
            left, step = left // n, step * n
        return self._with(shape, tuple(reversed(strides)))

    @property
    def is_all(self) -> bool:
        """Whether it is its buffer, just as that is laid out."""
        return not self.offset and self.tensor == self.buffer.tensor

    def flipped(self) -> View:
        """A filter with its spatial axes reversed."""
        shape, strides = self.tensor.shape, self.tensor.strides
        shift = sum((n - 1) * stride for n, stride in zip(shape[2:], strides[2:], strict=True))
        return self._with(shape, (*strides[:2], *(-stride for stride in strides[2:])), shift)


class Step(NamedTuple):
    problem: Problem
    views: dict[str, View]
    """By the problem's field names."""
    nodes: tuple[Node, ...]
    """Those that it runs, or that it prepares for."""
    purpose: str = ""
    """What it does, if it is not the nodes' own work."""

    @property
    def read(self) -> dict[str, View]:
        return {name: view for name, view in self.views.items() if name in self.problem.INPUTS}

    @property
    def written(self) -> list[Buffer]:
        names = (*self.problem.OUTPUTS, *self.problem.UPDATED)
        return [self.views[name].buffer for name in names if name in self.views]

    def changed(self, views: dict[str, View], **options: Any) -> Step:
        """With further operands or other ones, and other options."""
        problem = self.problem.replace(**{name: view.tensor for name, view in views.items()}, **options)
        return self._replace(problem=problem, views=self.views | views)

    def may_overwrite(self, buffer: Buffer, result: Buffer) -> bool:
        """Whether `result` may start at `buffer`'s address, as far as this step's own reads go."""
        out = self.views["out"]
        return out.buffer is result and all(
            name in self.problem.IN_PLACE and (view.offset, view.tensor.strides) == (out.offset, out.tensor.strides)
            for name, view in self.read.items()
            if view.buffer is buffer
        )
