"""The memory that a plan's steps read and write, before any of it has an address."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from pyhipdnn._arrays.base import alignment
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._operations import Node
from pyhipdnn.graph._tensors import Declared


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """One of the caller's arrays, a constant, or else a dense part of the workspace."""

    tensor: Tensor
    declared: Declared | None = None

    @property
    def constant(self) -> float | None:
        return self.declared.constant if self.declared and self.declared.is_constant else None

    @property
    def is_given(self) -> bool:
        return self.constant is None and self.declared is not None and not self.declared.virtual

    @property
    def is_temporary(self) -> bool:
        return self.constant is None and not self.is_given

    def view(self) -> View:
        return View(self, self.tensor)


class View(NamedTuple):
    buffer: Buffer
    tensor: Tensor
    offset: int = 0

    def _with(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> View:
        return self._replace(tensor=dataclasses.replace(self.tensor, shape=shape, strides=strides))

    def broadcast(self, shape: tuple[int, ...]) -> View:
        # The stride of an axis of length 1 is 0 already.
        return self._with(shape, (0,) * (len(shape) - self.tensor.rank) + self.tensor.strides)

    def along_channels(self, shape: tuple[int, ...]) -> View:
        """The vector of what this view, broadcast to `shape`, holds for each channel."""
        return self._with(shape[1:2], self.broadcast(shape).tensor.strides[1:2])

    def reshaped(self, shape: tuple[int, ...]) -> View:
        """The memory of a dense view, read in C order."""
        return self._with(shape, Tensor.dense(self.tensor.dtype, shape).strides)

    def flipped(self) -> View:
        """A filter with its spatial axes reversed."""
        shape, strides = self.tensor.shape, self.tensor.strides
        shift = sum((n - 1) * stride for n, stride in zip(shape[2:], strides[2:], strict=True))
        backwards = (*strides[:2], *(-stride for stride in strides[2:]))
        tensor = Tensor(self.tensor.dtype, shape, backwards, min(self.tensor.alignment, alignment(shift)))
        return View(self.buffer, tensor, self.offset + shift)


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
        return {name: view for name, view in self.views.items() if name != "out"}

    @property
    def written(self) -> View:
        return self.views["out"]

    def may_overwrite(self, buffer: Buffer) -> bool:
        """Whether the result may start at `buffer`'s address, as far as this step's own reads go."""
        out = self.written
        return all(
            name in self.problem.IN_PLACE and (view.offset, view.tensor.strides) == (out.offset, out.tensor.strides)
            for name, view in self.read.items()
            if view.buffer is buffer
        )
