"""Stand-ins for tensors. A layer's own code runs on them and leaves a list of steps, with nothing computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn._ops.reduce.problem import Reduce
from pyhipdnn._planning.dispatch import Placeholder
from pyhipdnn._planning.prepared import Request
from pyhipdnn.graph._emitter import Emitter, FusedTail, temporary
from pyhipdnn.graph._views import Step, View


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Tape(Emitter):
    """Its steps belong to no graph's nodes."""

    def __init__(self, device: torch.device) -> None:
        super().__init__((), FusedTail(), wants_float64=False)
        self.device = device

    def take_steps(self) -> list[Step]:
        taken, self._steps = self._steps, []
        return taken

    def new(self, tensor: Tensor) -> Deferred:
        return Deferred(self, temporary(tensor))

    def add(self, kind: type[Problem], arrays: dict[str, Deferred | None], **options: Any) -> list[Deferred]:
        """One step. Returns its outputs."""
        views = self.emit(kind, {name: array.view for name, array in arrays.items() if array}, **options)
        return [Deferred(self, views[name]) for name in kind.OUTPUTS if name in views]


@dataclass(eq=False)
class Deferred(Placeholder):
    """It has the part of `torch.Tensor`'s interface that the layers use."""

    tape: Tape
    view: View
    requires_grad: bool = False
    origin: Deferred | None = None
    """What it is a copy of, and so hands its gradient to."""

    def defer(self, request: Request) -> Any:
        kind = request.kind
        options = dict(zip(kind.OPTIONS, request.options, strict=True))
        results = self.tape.add(kind, dict(zip(kind.INPUTS, request.inputs, strict=True)), **options)
        return results[0] if len(results) == 1 else kind.RESULTS(tuple(results))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> Any:
        return getattr(torch, self.view.dtype)

    @property
    def is_cuda(self) -> bool:
        return self.tape.device.type == "cuda"

    @property
    def data(self) -> Deferred:
        return self

    def dim(self) -> int:
        return len(self.shape)

    def stride(self) -> tuple[int, ...]:
        return self.view.tensor.steps

    def element_size(self) -> int:
        return self.view.tensor.itemsize

    def new_empty_strided(self, shape: Sequence[int], steps: Sequence[int]) -> Deferred:
        return self.tape.new(Tensor(self.view.dtype, tuple(shape), tuple(n * self.element_size() for n in steps)))

    def laid_out(self, tensor: Tensor, *, copy: bool = False) -> Deferred:
        if tensor == self.view.tensor and not copy:
            return self
        view = self.tape.copy(self.view, temporary(tensor))
        return Deferred(self.tape, view, self.requires_grad, self.origin or self)

    def in_order(self, order: Sequence[int], dtype: torch.dtype) -> Deferred:
        return self.laid_out(Tensor.dense(_name_of(dtype), self.shape, order))

    def to(self, dtype: torch.dtype, *, copy: bool = False) -> Deferred:
        return self.laid_out(self.view.tensor.like(dtype=_name_of(dtype)), copy=copy)

    def sum(self, axes: Sequence[int]) -> Deferred:
        (total,) = self.tape.add(Reduce, {"x": self}, axis=tuple(axes), mode="add")
        return Deferred(self.tape, total.view.shaped(tuple(n for a, n in enumerate(self.shape) if a not in axes)))

    def rsqrt(self) -> Deferred:
        return self.tape.add(Pointwise, {"a": self}, steps=[("rsqrt", "a")])[0]

    def __add__(self, other: Deferred | float) -> Deferred:
        if isinstance(other, Deferred):
            return self.tape.add(Pointwise, {"a": self, "b": other}, steps=[("add", "a", "b")])[0]
        return self.tape.add(Pointwise, {"a": self}, steps=[("add", "a", other)])[0]

    def __getitem__(self, stops: Sequence[slice]) -> Deferred:
        assert all(each == slice(each.stop) for each in stops)
        return Deferred(self.tape, self.view.cropped([0] * self.dim(), tuple(each.stop for each in stops)))
