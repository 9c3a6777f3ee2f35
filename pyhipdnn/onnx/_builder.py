"""What a node's translator has at hand to make its steps."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor, channels_last
from pyhipdnn.graph._emitter import Emitter, Formula, FusedTail, temporary
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._passes.concatenation import CONCATENATE
from pyhipdnn.graph._views import Buffer, View
from pyhipdnn.onnx._folding import Known

MAX_PIECES = 1024


class Storage(NamedTuple):
    """How a network's values are held."""

    narrow: str | None = None
    """The dtype of float32 values, if it has 16 bits."""
    is_last: bool = False
    is_for_cpu: bool = False


class StepBuilder(Emitter):
    """On the device every value is a float, and so truth is 1 or 0."""

    def __init__(self, label: Node, attributes: dict[str, Any], version: int, storage: Storage) -> None:
        super().__init__((label,), FusedTail(), wants_float64=False)
        self.attributes, self.version, self.storage = attributes, version, storage
        self.wanted: tuple[bool, ...] = ()
        """For each of the node's outputs, whether anything reads it."""

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def working_dtype(self, dtype: str) -> str:
        return dtype if dtype in FLOAT_DTYPES and dtype != "float32" else self.storage.narrow or "float32"

    def image_order(self, rank: int) -> tuple[int, ...]:
        return channels_last(rank) if self.storage.is_last else tuple(range(rank))

    def constant(self, value: Known | NDArray[Any], dtype: str | None = None) -> View:
        known = value if isinstance(value, Known) else Known(np.asarray(value))
        dtype = dtype or self.working_dtype(known.array.dtype.name)
        return Buffer(Tensor.dense(dtype, known.array.shape), content=known).view()

    def number(self, view: View) -> float | None:
        """Of a constant with one element that is no NaN."""
        if not (view.buffer.content and view.buffer.tensor.size == view.tensor.size == 1):
            return None
        number = float(np.asarray(view.buffer.content()).item())
        return None if math.isnan(number) else number

    def laid_out(self, view: View, order: Sequence[int], dtype: str | None = None) -> View:
        """Dense in this order. A constant is stored so from the start."""
        wanted = Tensor.dense(dtype or view.dtype, view.shape, order)
        if view.tensor == wanted:
            return view
        if view.buffer.content and view.is_all:
            return Buffer(wanted, content=view.buffer.content).view()
        return self.move(view, temporary(wanted))

    def precise(self, parameter: View) -> View:
        """A constant keeps its float32 digits in a network of 16 bits."""
        if not (parameter.buffer.content and parameter.is_all):
            return parameter
        return self.laid_out(parameter, parameter.tensor.order, parameter.tensor.compute_dtype)

    def step(self, kind: type[Problem], views: dict[str, View | None], **options: Any) -> View:
        return self.emit(kind, views, **options)["out"]

    def calculate(self, formula: Formula, dtype: str, *operands: View) -> View:
        """The result has the operands' common shape, and the memory order of the first that is not broadcast."""
        shape = np.broadcast_shapes(*(view.shape for view in operands))
        whole = (view for view in operands if view.shape == shape and not view.buffer.content)
        order = next((view.tensor.order for view in whole), None)
        numbers = {view: self.number(view) for view in operands}
        if formula[0].startswith("cmp_"):  # a constant must be rounded as the array has been
            numbers = {view: None if view.tensor.itemsize == 2 else number for view, number in numbers.items()}
        if None not in numbers.values():  # a kernel needs one array
            numbers[operands[0]] = None

        def plain(part: Formula) -> Formula:
            if isinstance(part, View):
                return part if numbers.get(part) is None else numbers[part]
            return (part[0], *map(plain, part[1:])) if isinstance(part, tuple) else part

        return self.compute(plain(formula), temporary(Tensor.dense(dtype, shape, order)), "")

    def move(self, source: View, destination: View, purpose: str = "copy") -> View:
        has_gaps = not (source.tensor.is_dense() and destination.tensor.is_dense())
        if has_gaps and {source.dtype, destination.dtype} <= set(FLOAT_DTYPES):
            return self.compute(("mul", source, 1), destination, purpose)  # this kernel keeps wide accesses on those
        self.copy(source, destination)
        self._steps[-1] = self._steps[-1]._replace(purpose=purpose)
        return destination

    def reshaped(self, view: View, shape: Sequence[int]) -> View:
        if math.prod(shape := tuple(shape)) != view.tensor.size or min(shape, default=0) < 0:
            raise ValueError(f"an array of shape {view.shape} cannot take the shape {shape}")
        if found := view.regrouped(shape):
            return found
        is_image = len(shape) > 3 and view.tensor.order[-1] != view.tensor.rank - 1
        result = temporary(Tensor.dense(view.dtype, shape, self.image_order(len(shape)) if is_image else None))
        if not (target := result.regrouped(view.shape)):
            result = temporary(Tensor.dense(view.dtype, shape))
            target = result.reshaped(view.shape)
        self.move(view, target)
        return result

    def concatenated(self, parts: Sequence[View], axis: int) -> View:
        if len({(*part.shape[:axis], *part.shape[axis + 1 :], part.tensor.rank) for part in parts}) > 1:
            raise ValueError(f"the shapes {[part.shape for part in parts]} differ on another axis than {axis}")
        if len(parts := [part for part in parts if part.shape[axis]] or parts[:1]) == 1:
            return parts[0]
        ends = list(itertools.accumulate(part.shape[axis] for part in parts))
        model = max(parts, key=lambda part: (not part.buffer.content, part.tensor.size)).tensor
        result = temporary(model.like(shape=(*model.shape[:axis], ends[-1], *model.shape[axis + 1 :])))
        for part, end in zip(parts, ends, strict=True):
            self.move(part, result.sliced(axis, range(end - part.shape[axis], end)), CONCATENATE)
        return result

    def taken(self, view: View, axis: int, indices: Sequence[int]) -> View:
        """Each run of evenly spaced indices is one copy."""
        if not all(0 <= index < view.shape[axis] for index in indices):
            raise ValueError(f"an index lies outside axis {axis} of shape {view.shape}")
        runs: list[list[int]] = []
        for index in indices:
            if runs and (len(runs[-1]) == 1 or index - runs[-1][-1] == runs[-1][1] - runs[-1][0]):
                runs[-1].append(index)
            else:
                runs.append([index])
        if len(runs) > MAX_PIECES:
            raise NotSupportedError(f"its indices make {len(runs):,} runs; the limit is {MAX_PIECES:,}")
        return self.concatenated([_run(view, axis, run) for run in runs] or [view.sliced(axis, range(0))], axis)


def _run(view: View, axis: int, run: list[int]) -> View:
    step = run[1] - run[0] if len(run) > 1 else 1
    if step:
        return view.sliced(axis, range(run[0], run[-1] + step, step))
    shape = (*view.shape[:axis], len(run), *view.shape[axis + 1 :])
    return view.sliced(axis, range(run[0], run[0] + 1)).broadcast(shape)


def broadcast(view: View, shape: Sequence[int]) -> View:
    if np.broadcast_shapes(view.shape, tuple(shape)) != tuple(shape):
        raise ValueError(f"shape {view.shape} cannot be broadcast to {tuple(shape)}")
    return view.broadcast(tuple(shape))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} in an array of rank {rank}")
    return int(axis) % rank
