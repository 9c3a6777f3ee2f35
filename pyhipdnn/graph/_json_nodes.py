"""The nodes in hipDNN's JSON. Each type keeps its uids and attributes in places of its own."""

import functools
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn.graph._node import Node, node_label
from pyhipdnn.graph._operations import OPERATIONS
from pyhipdnn.graph._tensors import dtype_name, hipdnn_name

_BY_TYPE = {operation.json_type: operation for operation in OPERATIONS.values()}
_OTHER_HIPDNN_TYPES = ("BlockScaleDequantize", "BlockScaleQuantize", "CustomOp", "Sdpa", "SdpaBackward")
_PEERS = "peer_stats_tensor_uid"


class _Head(Struct, gc=False):
    type: str
    name: str | None = None
    compute_data_type: str | None = None
    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None
    parameters: dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None
    """Some of hipDNN's samples have here what its reader wants on the node."""


def read_node(stored: dict[str, Any], position: int, default_compute_type: str | None) -> Node:
    label = node_label(position, name if isinstance(name := stored.get("name"), str) else "")
    try:
        head = msgspec.convert(stored, _Head)
    except msgspec.ValidationError as error:
        raise ValueError(f"this is not a hipDNN graph: {error}, in {label}") from None
    if not (operation := _BY_TYPE.get(head.type)):
        if head.type.removesuffix("Attributes") in _OTHER_HIPDNN_TYPES:
            raise NotSupportedError(f"{label} is hipDNN's {head.type}, an operation that pyhipdnn does not have")
        raise ValueError(f"{label} has the unknown type {head.type!r:.80}; known: {', '.join(_BY_TYPE)}")
    flat, under = stored if operation.has_flat_operands else {}, operation.attributes_under
    objects = {
        "inputs": (head.inputs or {}) | flat,
        "outputs": (head.outputs or {}) | flat,
        "parameters": (getattr(head, under) or {}) if under else (head.attributes or {}) | stored,
    }
    if operation.has_peers and objects["inputs"].get(_PEERS):
        raise NotSupportedError(f"{label} shares its statistics with other GPUs (peer_stats), which pyhipdnn cannot")
    try:
        typed = msgspec.convert(objects, _schema(operation.name), strict=False)
        compute = dtype_name("compute_data_type", head.compute_data_type) or default_compute_type or "float32"
    except (msgspec.MsgspecError, ValueError) as error:
        raise ValueError(f"{label}: {error}") from None
    inputs, outputs = (
        {key.removesuffix("_tensor_uid"): uid for key, uid in asdict(uids).items() if uid is not None}
        for uids in (typed.inputs, typed.outputs)
    )
    return Node(operation.name, head.name or "", inputs, outputs, getattr(typed, "parameters", None), compute, position)


@functools.cache
def _schema(name: str) -> Any:
    operation = OPERATIONS[name]

    def uids(roles: tuple[str, ...]) -> Any:
        optional = (*operation.NULLABLE, *operation.OMISSIBLE)
        each: list[Any] = [(f"{r}_tensor_uid", *((int | None, None) if r in optional else (int,))) for r in roles]
        return msgspec.defstruct("Uids", each, kw_only=True)

    fields: list[Any] = [("inputs", uids(operation.INPUTS)), ("outputs", uids(operation.OUTPUTS))]
    return msgspec.defstruct("Node", fields + [("parameters", operation.Attributes)] * bool(operation.Attributes))


def written_node(node: Node) -> dict[str, Any]:
    operation, uids = OPERATIONS[node.operation], node.inputs | node.outputs
    entry: dict[str, Any] = {
        "name": node.name,
        "type": operation.json_type,
        "compute_data_type": hipdnn_name(node.compute_data_type),
    }
    for key, roles in (("inputs", operation.INPUTS), ("outputs", operation.OUTPUTS)):
        keys = {f"{role}_tensor_uid": uids.get(role) for role in roles if role in uids or role in operation.NULLABLE}
        entry |= keys if operation.has_flat_operands else {key: keys}
    if operation.has_peers:
        entry["inputs"][_PEERS] = []
    if node.attributes:
        under = operation.attributes_under
        (entry.setdefault(under, {}) if under else entry).update(msgspec.to_builtins(node.attributes))
    return entry
