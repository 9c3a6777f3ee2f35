"""From a graph to steps: one problem for each fusion, and around it any copies that dtypes and shapes call for."""

from typing import Any

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward, Convert
from pyhipdnn._ops.batchnorm.problem import Add
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._fusion import Fusion, fuse
from pyhipdnn.graph._hipdnn_json import read_json
from pyhipdnn.graph._operations import BACKWARD_MODES, OPERATIONS, RUNNABLE_MODES, ConvAttributes, Node
from pyhipdnn.graph._shapes import broadcasts
from pyhipdnn.graph._tensors import Declared, widest
from pyhipdnn.graph._views import Buffer, Step, View

_PER_CHANNEL = ("mean", "var", "inv_std", "weight", "bias")
"""The operands whose dtype need not be the step's."""


def lower(graph: Description) -> list[Step]:
    """Raises ValueError for a graph that is incomplete, and NotSupportedError for work that we do not have."""
    _check_runnable(graph)
    lowering = _Lowering(graph)
    for fusion in fuse(graph):
        lowering.add(fusion)
    return lowering.steps


def problems_of_json(text: str) -> list[Problem]:
    """The problems that a plan of the graph would run, in order. Raises ValueError or NotSupportedError."""
    return [step.problem for step in lower(read_json(text))]


def _check_runnable(graph: Description) -> None:
    if not graph.writers:
        raise ValueError("the graph has no nodes")
    reads = graph.reads()
    for node in graph.writers.values():
        if node.operation == "pointwise" and node.kind not in RUNNABLE_MODES:
            raise NotSupportedError(f"{node}: of the pointwise modes, only the activations and add can run")
        for tensor in (graph.tensors[uid] for uid in node.inputs.values()):
            if tensor.virtual and tensor.uid not in graph.writers and not tensor.is_constant:
                raise ValueError(f"{node} reads the virtual tensor {tensor}, which no node writes")
        if (result := graph.tensors[node.output]).virtual and not reads[result.uid]:
            raise ValueError(f"{node} writes the virtual tensor {result}, which no node reads; make it an output")


def _temporary(tensor: Tensor) -> View:
    return Buffer(tensor).view()


class _Lowering:
    def __init__(self, graph: Description) -> None:
        self.steps: list[Step] = []
        self._graph = graph
        self._buffers: dict[int, Buffer] = {}
        self._nodes: tuple[Node, ...] = ()

    def add(self, fusion: Fusion) -> None:
        self._nodes, head = tuple(fusion.nodes), fusion.nodes[0]
        declared = self._graph.tensors[fusion.nodes[-1].output]
        kind, inputs, options = self._head(fusion, declared.dims)
        result, shape = self._view(declared), declared.dims
        if fusion.bias:
            inputs["bias"] = self._view(fusion.bias)
        if fusion.residual:
            inputs["residual"] = self._view(fusion.residual)
        if fusion.activation:
            options["activation"] = fusion.activation

        dtype = self._working_dtype(inputs, result)
        inputs = {name: view if name in _PER_CHANNEL else self._as(dtype, view) for name, view in inputs.items()}
        if fusion.bias:
            if kind is Conv and inputs["bias"].tensor.dtype != dtype:
                inputs["bias"] = self._as(widest((dtype, "float32")), inputs["bias"])
            inputs["bias"] = inputs["bias"].along_channels(shape)
        if kind is Activate and not broadcasts(inputs["x"].tensor.shape, shape):
            x = inputs["x"]
            if not x.tensor.is_dense(range(x.tensor.rank)):
                x = self._copy(x, _temporary(Tensor.dense(dtype, x.tensor.shape)))
            inputs["x"] = x.reshaped(shape)
        for name in ("x", "dy", "residual") if head.operation == "pointwise" else ("residual",):
            if name in inputs:
                inputs[name] = inputs[name].broadcast(shape)

        out = result if result.tensor.dtype == dtype else _temporary(result.tensor.like(dtype=dtype))
        views = inputs | {"out": out}
        if isinstance(head.attributes, ConvAttributes) and head.attributes.flips:
            filters = "w" if "w" in views else "out"
            views[filters] = views[filters].flipped()
        self._emit(kind, views, options)
        if out is not result:
            self._copy(out, result)

    def _head(self, fusion: Fusion, shape: tuple[int, ...]) -> tuple[type[Problem], dict[str, View], dict[str, Any]]:
        """The kind of problem, with the inputs and options that the fusion's first node gives it."""
        node, views = fusion.nodes[0], [self._view(tensor) for tensor in fusion.inputs.values()]
        if node.kind == "add":
            return Add, {"x": views[0]}, {}
        if node.kind in BACKWARD_MODES:
            return ActivateBackward, {"dy": views[0], "x": views[1]}, {"activation": node.attributes.activation}
        if node.operation == "pointwise":
            return Activate, {"x": views[0]}, {"activation": node.attributes.activation}
        operation = OPERATIONS[node.operation]
        inputs = {operation.inputs[role]: view for role, view in zip(fusion.inputs, views, strict=True)}
        options = node.options({role: t.dims for role, t in fusion.inputs.items()} | {operation.output: shape})
        if epsilon := inputs.pop("eps", None):
            options["eps"] = epsilon.buffer.constant or 0.0
            if epsilon.buffer.constant is None:
                inputs["var"] = self._with_epsilon(inputs["var"], epsilon)
        return operation.problem, inputs, options

    def _with_epsilon(self, variance: View, epsilon: View) -> View:
        """The sum, for an epsilon that is known only at run time and so cannot be part of the problem."""
        dtype = widest(("float32", variance.tensor.dtype, epsilon.tensor.dtype))
        summand = self._as(dtype, epsilon).reshaped((1,)).broadcast(variance.tensor.shape)
        out = _temporary(variance.tensor.like(dtype=dtype))
        self._emit(Add, {"x": self._as(dtype, variance), "residual": summand, "out": out}, {}, "add epsilon")
        return out

    def _working_dtype(self, inputs: dict[str, View], result: View) -> str:
        """A problem has one dtype. This one loses nothing that the graph declares."""
        dtypes = [view.tensor.dtype for name, view in inputs.items() if name not in _PER_CHANNEL]
        # Within a problem everything is float32 at least, so only a wish for more has an effect.
        if any("float64" in (n.compute_data_type, self._graph.tensors[n.output].data_type) for n in self._nodes):
            return "float64"
        return widest((*dtypes, result.tensor.dtype))

    def _view(self, declared: Declared) -> View:
        if declared.uid not in self._buffers:
            tensor = declared.tensor
            if declared.virtual or declared.is_constant:
                tensor = Tensor.dense(tensor.dtype, tensor.shape, declared.order)
            self._buffers[declared.uid] = Buffer(tensor, declared)
        return self._buffers[declared.uid].view()

    def _emit(self, kind: type[Problem], views: dict[str, View], options: dict[str, Any], purpose: str = "") -> None:
        try:
            problem = kind(**{name: view.tensor for name, view in views.items()}, **options)
        except ValueError as error:
            raise ValueError(f"{self._nodes[0]}: {error}") from None
        self.steps.append(Step(problem, views, self._nodes, purpose))

    def _copy(self, source: View, destination: View) -> View:
        views, dtype = {"x": source, "out": destination}, destination.tensor.dtype
        if source.tensor.dtype == dtype:
            self._emit(Activate, views, {"activation": "identity"}, "copy")
        else:
            self._emit(Convert, views, {}, f"convert to {dtype}")
        return destination

    def _as(self, dtype: str, view: View) -> View:
        return view if view.tensor.dtype == dtype else self._copy(view, _temporary(view.tensor.like(dtype=dtype)))
