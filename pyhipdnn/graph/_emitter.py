"""Collects a plan's steps, with the copies that dtypes call for."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from pyhipdnn._core.activations import Activation
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor
from pyhipdnn._ops.activation.problem import Activate, Convert
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._tensors import Shape, widest
from pyhipdnn.graph._views import Buffer, Step, View

Views = dict[str, View]
Formula = Any
"""A view, a number, or a tuple of an operation of `Pointwise` and the formulas of its arguments."""


class FusedTail(NamedTuple):
    """What the nodes that are fused with the first one add to its result."""

    bias: View | None = None
    residual: View | None = None
    activation: Activation | None = None


def temporary(tensor: Tensor) -> View:
    return Buffer(tensor).view()


def table(dtype: str, length: int, values: Callable[[], ArrayLike], axis: int, rank: int) -> View:
    """Constants that vary along one axis."""
    shape = [length if each == axis else 1 for each in range(rank)]
    return Buffer(Tensor.dense(dtype, shape), content=values).view()


class Emitter:
    """For one fusion. Exactly one of its steps is the nodes' own work; each other one states its `purpose`."""

    def __init__(self, nodes: tuple[Node, ...], epilogue: FusedTail, *, wants_float64: bool) -> None:
        self._nodes, self.epilogue, self._wants_float64 = nodes, epilogue, wants_float64
        self._steps: list[Step] = []
        self._late_copies: list[tuple[View, View]] = []

    def finish(self) -> list[Step]:
        for source, destination in self._late_copies:
            self.copy(source, destination)
        return self._steps

    def emit(self, kind: type[Problem], given: Mapping[str, View | None], purpose: str = "", **options: Any) -> Views:
        """Returns the views, with a temporary for each output that was not given."""
        views = {name: view for name, view in given.items() if view}
        try:
            problem = kind(**{name: view.tensor for name, view in views.items()}, **options)
        except ValueError as error:
            raise ValueError(f"{self._nodes[0]}: {error}" if self._nodes else str(error)) from None
        views = {name: temporary(t) for name, t in zip(kind.OUTPUTS, problem.outputs, strict=True) if t} | views
        self._steps.append(Step(problem, views, self._nodes, purpose))
        return views

    def run(
        self, kind: type[Problem], data: Views, result: View, others: Mapping[str, View | None] = {}, **options: Any
    ) -> Views:
        """The nodes' own step, epilogue included. Unlike `others`, `data` and the result must share a dtype."""
        dtype, shape, (bias, residual, activation) = self.dtype(*data.values(), result), result.shape, self.epilogue
        views = {name: self.converted(view, dtype) for name, view in data.items()}
        if residual:
            views["residual"] = self.converted(residual, dtype).broadcast(shape)
        if bias:
            views["bias"] = bias.along_channels(shape)
        if activation:
            options["activation"] = activation
        return self.emit(kind, {**views, **others, "out": self.writing(result, dtype)}, **options)

    def dtype(self, *views: View) -> str:
        """The one that loses nothing of these, nor of the residual."""
        dtypes = [view.dtype for view in (*views, self.epilogue.residual) if view]
        # Within a problem everything is float32 at least, so only a wish for more has an effect.
        if self._wants_float64 or "int32" in dtypes:
            return "float64"
        return widest(dtype for dtype in dtypes if dtype in FLOAT_DTYPES)

    def compute_dtype(self, *views: View) -> str:
        return widest((self.dtype(*views), "float32"))

    def copy(self, source: View, destination: View) -> View:
        views = {"x": source, "out": destination}
        if source.dtype == destination.dtype in FLOAT_DTYPES:
            self.emit(Activate, views, "copy", activation="identity")
        else:
            self.emit(Convert, views, f"convert to {destination.dtype}")
        return destination

    def fill(self, destination: View, value: float) -> View:
        return self.copy(table(destination.dtype, 1, lambda: value, 0, 1).broadcast(destination.shape), destination)

    def converted(self, view: View, dtype: str) -> View:
        if view.dtype == dtype:
            return view
        distinct = view.without_repeats()
        return self.copy(distinct, temporary(distinct.tensor.like(dtype=dtype))).broadcast(view.shape)

    def writing(self, result: View, dtype: str) -> View:
        """Where a step writes `result` in `dtype`: the result itself, or a temporary that is converted at the end."""
        if result.dtype == dtype:
            return result
        self._late_copies.append((staged := temporary(result.tensor.like(dtype=dtype)), result))
        return staged

    def writing_optional(self, result: View | None, dtype: str, shape: Shape) -> View | None:
        """For a statistic or a parameter's gradient, whose dims may differ from `shape` by axes of length 1."""
        return result and self.writing(result, dtype).shaped(shape)

    def compute(self, formula: Formula, result: View, purpose: str) -> View:
        """One kernel. The formula's views are broadcast to the result."""
        inputs: dict[View, str] = {}
        steps: dict[tuple[Any, ...], str] = {}

        def name_of(part: Formula) -> Any:
            if isinstance(part, View):
                return inputs.get(part) or inputs.setdefault(part, Pointwise.INPUTS[len(inputs)])
            if isinstance(part, tuple):
                return steps.setdefault((part[0], *map(name_of, part[1:])), f"t{len(steps)}")
            return float(part)

        name_of(formula)
        views = {name: view.broadcast(result.shape) for view, name in inputs.items()}
        self.emit(Pointwise, views | {"out": result}, purpose, steps=tuple(steps))
        return result
