"""Reads an ONNX file into nodes and arrays. The package `onnx` parses it, checks it and infers its dtypes."""

import graphlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn.graph._node import Node
from pyhipdnn.onnx._branches import Conditions, flattened, graphs_within

Source = str | os.PathLike[str] | bytes | onnx.ModelProto
OLDEST_OPSET = 7
MAX_NODES = 200_000
_DAMAGE = (DecodeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError, KeyError, TypeError)


class Port(NamedTuple):
    """An input or output of a network."""

    name: str
    shape: tuple[int | str, ...]
    """A symbolic length is its name, or "?" if it has none."""
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} {'x'.join(map(str, self.shape)) or 'scalar'}"


@dataclass(frozen=True, eq=False)
class ModelNode:
    proto: onnx.NodeProto
    label: Node
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """In both, an empty name stands for one that is left out."""
    schema: onnx.defs.OpSchema | None
    """None outside ONNX's own domain."""
    attributes: dict[str, Any]
    """Defaults included."""
    conditions: Conditions

    @property
    def operator(self) -> str:
        return self.label.operation


class ModelFile(NamedTuple):
    nodes: list[ModelNode]
    """In an order that can run, and only those that an output needs."""
    constants: dict[str, NDArray[Any]]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dtypes: dict[str, str]
    """Of the values for which one could be inferred."""
    opset: int


def read_model(source: Source) -> ModelFile:
    """Raises ValueError for a damaged file."""
    if not isinstance(source, str | os.PathLike | bytes | onnx.ModelProto):
        raise TypeError(f"model must be a path, bytes or a ModelProto, not {type(source).__name__}")
    folder = None if isinstance(source, bytes | onnx.ModelProto) else Path(source).parent
    try:
        if not isinstance(source, onnx.ModelProto):
            source = onnx.ModelProto.FromString(source if isinstance(source, bytes) else Path(source).read_bytes())
        return _read(source, folder)
    except _DAMAGE as error:
        raise ValueError(f"the model is damaged, or is no ONNX file: {str(error).strip()[:600]}") from None


def _read(model: onnx.ModelProto, folder: Path | None) -> ModelFile:
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), None)
    if not model.graph.output or not model.opset_import:
        raise ValueError("the model has no outputs or no opset, so it is cut off or is no ONNX file")
    if opset is None or not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        newest = f"{onnx.defs.onnx_opset_version()}, the newest that onnx {onnx.__version__} knows"
        raise NotSupportedError(f"the model has opset {opset}; it must be from {OLDEST_OPSET} to {newest}")
    if model.graph.sparse_initializer:
        raise NotSupportedError("the model has sparse weights")
    constants = {tensor.name: _array(tensor, folder) for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in constants]  # old files list their weights too
    graph = _checked(model, inputs, folder).graph
    if len(every := list(flattened(graph))) > MAX_NODES:
        raise ValueError(f"a model has at most {MAX_NODES:,} nodes, not {len(every):,}")
    needed, nodes = {each.name for each in graph.output}, []
    for position, (proto, conditions) in reversed(list(enumerate(every))):
        if not needed.isdisjoint(proto.output):
            nodes.append(_node(proto, position, opset, needed, conditions))
            needed.update(filter(None, proto.input), dict(conditions))
    values = (each for part in graphs_within(graph) for each in (*part.input, *part.value_info, *part.output))
    dtypes = {each.name: _port(each).dtype for each in values}
    return ModelFile(nodes[::-1], constants, tuple(map(_port, inputs)), tuple(map(_port, graph.output)), dtypes, opset)


def _checked(model: onnx.ModelProto, inputs: list[onnx.ValueInfoProto], folder: Path | None) -> onnx.ModelProto:
    """A copy with inferred types. Its weights are inputs, since each of ONNX's checks would copy them."""
    weights = [onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer]
    graph = onnx.helper.make_graph(_in_order(model.graph.node), "model", [*inputs, *weights], model.graph.output)
    light = onnx.helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    if model.functions:
        light = onnx.inliner.inline_local_functions(light)
    for part in graphs_within(light.graph):
        for tensor in (*part.initializer, *(attribute.t for node in part.node for attribute in node.attribute)):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(onnx.numpy_helper.from_array(_array(tensor, folder), tensor.name))
    onnx.checker.check_model(light)
    return onnx.shape_inference.infer_shapes(light, check_type=True)


def _array(tensor: onnx.TensorProto, folder: Path | None) -> NDArray[Any]:
    if tensor.data_location == onnx.TensorProto.EXTERNAL and folder is None:
        raise ValueError(f"{tensor.name!r} lies in an external file, so the model must be given by its path")
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor, str(folder or "")))  # it refuses a file elsewhere
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the weight {tensor.name!r} cannot be read: {error}") from None


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    writers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {index: [writers[name] for name in node.input if name in writers] for index, node in enumerate(nodes)}
    if all(needed < index for index, earlier in needs.items() for needed in earlier):
        return list(nodes)
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        path = " -> ".join(str(_label(nodes[index], index)) for index in error.args[1][:8])
        raise ValueError(f"the model has a cycle: {path}") from None


def _label(proto: onnx.NodeProto, position: int) -> Node:
    operator = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    return Node(operator, proto.name, {}, {}, position=position)


def _node(proto: onnx.NodeProto, position: int, opset: int, needed: set[str], conditions: Conditions) -> ModelNode:
    label = _label(proto, position)
    schema = onnx.defs.get_schema(proto.op_type, opset) if label.operation == proto.op_type else None
    defaults = [each.default_value for each in schema.attributes.values()] if schema else []
    attributes = {each.name: _value(each) for each in (*defaults, *proto.attribute) if each.type}
    outputs = tuple(name if name in needed else "" for name in proto.output)
    return ModelNode(proto, label, tuple(proto.input), outputs, schema, attributes, conditions)


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def dtype_of(code: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(code).name


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    shape = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or "?"
        for axis in tensor.shape.dim
    )
    other = str(value.type.WhichOneof("value")).removesuffix("_type")
    return Port(value.name, shape, dtype_of(tensor.elem_type) if tensor.elem_type else other)
