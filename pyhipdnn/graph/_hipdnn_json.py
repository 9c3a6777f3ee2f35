"""hipDNN's JSON. Reading takes what its many revisions have written; writing gives all that its reader requires."""

import codecs
import json
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.tensor import FULL_ALIGNMENT
from pyhipdnn.graph._description import MAX_NODES, MAX_TENSORS, Description, check_count, in_order
from pyhipdnn.graph._json_nodes import read_node, written_node
from pyhipdnn.graph._tensors import Declared, dtype_name, hipdnn_name

FORMAT = 1
MAX_JSON_BYTES = 64 << 20
MAX_NESTING = 64

_VALUE_TYPES: dict[str, tuple[str, type]] = {
    "float16": ("Float16Value", float),
    "bfloat16": ("BFloat16Value", float),
    "float32": ("Float32Value", float),
    "float64": ("Float64Value", float),
    "int32": ("Int32Value", int),
    "int64": ("Int64Value", int),
    "boolean": ("BoolValue", bool),
}
_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _StoredTensor(Struct, gc=False):
    uid: _Int64
    name: str | None = None
    data_type: str | None = None
    dims: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    virtual: bool = False
    value_type: str | None = None
    value: _Int64 | float | bool | None = None
    is_runtime_pass_by_value: bool = False
    alignment: int = FULL_ALIGNMENT
    ragged_offset_tensor_uid: int | None = None


class _Version(Struct):
    pyhipdnn_format: int = FORMAT


class _StoredGraph(Struct):
    tensors: list[_StoredTensor]
    nodes: list[dict[str, Any]]
    name: str | None = None
    io_data_type: str | None = None
    intermediate_data_type: str | None = None
    compute_data_type: str | None = None
    preferred_engine_id: _Int64 | None = None
    # The keys of 2025.
    io_type: str | None = None
    intermediate_type: str | None = None
    compute_type: str | None = None


def read_json(text: str | bytes) -> Description:
    """Raises ValueError, or NotSupportedError for one of hipDNN's node types that cannot be described."""
    data = _within_limits(text)
    try:
        if (version := msgspec.json.decode(data, type=_Version, strict=False).pyhipdnn_format) != FORMAT:
            raise ValueError(f"this release reads graphs of pyhipdnn_format {FORMAT}, not {version}")
        stored = msgspec.json.decode(data, type=_StoredGraph, strict=False)  # like hipDNN, it takes 2.0 for 2
    except msgspec.ValidationError as error:
        raise ValueError(f"this is not a hipDNN graph: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"the graph is not valid JSON: {error}") from None
    check_count("nodes", len(stored.nodes), MAX_NODES)
    check_count("tensors", len(stored.tensors), MAX_TENSORS)
    graph = Description(
        stored.name or "",
        dtype_name("io_data_type", stored.io_data_type or stored.io_type),
        dtype_name("intermediate_data_type", stored.intermediate_data_type or stored.intermediate_type),
        dtype_name("compute_data_type", stored.compute_data_type or stored.compute_type),
        stored.preferred_engine_id,
    )
    nodes = [read_node(node, position, graph.compute_data_type) for position, node in enumerate(stored.nodes)]
    for tensor in stored.tensors:
        graph.add_tensor(_read_tensor(tensor))
    for node in in_order(nodes):
        graph.add_node(node)
    graph.tensors = {uid: graph.complete(tensor) for uid, tensor in graph.tensors.items()}
    return graph


def _within_limits(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"text must be JSON as str or bytes, not {type(text).__name__}")
    data = text[: MAX_JSON_BYTES + 1].encode(errors="replace") if isinstance(text, str) else text
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"a graph's JSON has at most {MAX_JSON_BYTES >> 20} MiB")
    # The parser recurses, so the depth is measured first: over the brackets that lie outside strings.
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(bytes.maketrans(b'"[{]}', b"\0\1\1\xff\xff"), bytes(set(range(256)) - set(b'"[{]}')))
    steps = np.frombuffer(marks, np.int8)
    if steps[~np.logical_xor.accumulate(steps == 0)].cumsum(dtype=np.int8).max(initial=0) > MAX_NESTING:
        raise ValueError(f"a graph's JSON is nested at most {MAX_NESTING} deep")
    return data.removeprefix(codecs.BOM_UTF8)


def _read_tensor(stored: _StoredTensor) -> Declared:
    if stored.ragged_offset_tensor_uid is not None:
        raise NotSupportedError(f"uid {stored.uid} is a ragged tensor, which no operator takes")
    if stored.value is None and stored.value_type not in (None, "", "NONE"):
        raise ValueError(f"uid {stored.uid} has a value_type but no value")
    of_value = next((dtype for dtype, (name, _) in _VALUE_TYPES.items() if name == stored.value_type), None)
    return Declared(
        uid=stored.uid,
        name=stored.name or "",
        data_type=dtype_name(f"data_type of uid {stored.uid}", stored.data_type) or of_value,
        dims=stored.dims or (),
        strides=stored.strides or (),
        virtual=stored.virtual,
        value=stored.value,
        at_run_time=stored.is_runtime_pass_by_value,
        alignment=stored.alignment,
    )


def write_json(graph: Description) -> str:
    """One line for each tensor and node. The nodes are in an order that can run, which hipDNN's plugins assume."""
    head: dict[str, Any] = {"pyhipdnn_format": FORMAT, "name": graph.name}
    for key in ("compute_data_type", "io_data_type", "intermediate_data_type"):
        head[key] = hipdnn_name(getattr(graph, key))
    if graph.preferred_engine_id is not None:  # hipDNN refuses a null
        head["preferred_engine_id"] = graph.preferred_engine_id
    lines = [f'  "{key}": {json.dumps(value)}' for key, value in head.items()]
    lists = {"tensors": map(_written_tensor, graph.tensors.values()), "nodes": map(written_node, graph.nodes())}
    for key, entries in lists.items():
        lines.append(f'  "{key}": [' + ",".join(f"\n    {json.dumps(entry)}" for entry in entries) + "\n  ]")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _written_tensor(tensor: Declared) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "uid": tensor.uid,
        "name": tensor.name,
        "data_type": hipdnn_name(tensor.data_type),
        "dims": tensor.dims,
        "strides": tensor.strides,
        "virtual": tensor.virtual,
    }
    if tensor.value is not None:
        other = ("Float8Value", int) if str(tensor.data_type).startswith("fp8") else _VALUE_TYPES["float64"]
        value_type, convert = _VALUE_TYPES.get(str(tensor.data_type), other)
        entry |= {"value_type": value_type, "value": convert(tensor.value)}
    if tensor.at_run_time:
        entry["is_runtime_pass_by_value"] = True
    if tensor.alignment != FULL_ALIGNMENT:
        entry["alignment"] = tensor.alignment
    return entry
