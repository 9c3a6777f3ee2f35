"""What each type of node must say about itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct

from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor
from pyhipdnn.graph._emitter import Emitter, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._tensors import Declared, Shape, widest

Shapes = dict[str, Shape]
Inputs = dict[str, Declared]


class Operation(ABC):
    """Operands go by hipDNN's names, less `_tensor_uid`."""

    name: ClassVar[str]
    """Of the builder's method."""
    json_type: ClassVar[str]
    INPUTS: ClassVar[tuple[str, ...]]
    OUTPUTS: ClassVar[tuple[str, ...]]
    NULLABLE: ClassVar[tuple[str, ...]] = ()
    OMISSIBLE: ClassVar[tuple[str, ...]] = ()
    """Both may be absent. JSON then has null for the former, and no key for the latter."""
    Attributes: ClassVar[type[Struct] | None] = None
    attributes_under: ClassVar[str | None] = None
    """The JSON object that holds them, if it is not the node."""
    has_flat_operands: ClassVar[bool] = False
    """Whether JSON has the uids on the node, and not under "inputs" and "outputs"."""
    has_peers: ClassVar[bool] = False
    """Whether JSON has a list of other GPUs' statistics."""

    @abstractmethod
    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        """The outputs' dims, given those that are declared. Raises ValueError or TypeError where operands disagree."""

    @abstractmethod
    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        """`views` has the inputs and the outputs."""

    def models(self, inputs: Inputs, dims: Shape) -> list[Declared]:
        """The inputs from which an output takes its memory order and dtype."""
        return list(inputs.values())[:1]

    def own_dtype(self, role: str, inputs: Inputs) -> str | None:
        """Of an output that does not follow the graph's default."""
        return None if role == self.OUTPUTS[0] else widest(("float32", str(inputs[self.INPUTS[0]].data_type)))

    def dtypes(self, node: Node, role: str) -> Sequence[str]:
        """Those that a plan can run."""
        return FLOAT_DTYPES


def stand_ins(inputs: Inputs, fields: dict[str, str]) -> dict[str, Tensor]:
    """Operands with which a problem checks a node's shapes. Dtypes are left out of that, because a plan converts."""
    return {field: Tensor.dense("float32", inputs[role].dims) for role, field in fields.items() if role in inputs}


def scalar_value(inputs: Inputs, role: str) -> float:
    """Checks that it is a scalar. One that is absent or comes at run time counts as 0."""
    if (tensor := inputs.get(role)) and math.prod(tensor.dims) != 1:
        raise ValueError(f"{role} must be a scalar, but {tensor} has dims {tensor.dims}")
    return float((tensor and tensor.value) or 0)


def all_or_none(node: Node, *roles: str) -> None:
    missing = [role for role in roles if role not in node.inputs and role not in node.outputs]
    if 0 < len(missing) < len(roles):
        raise ValueError(f"it needs all of {', '.join(roles)} or none, but lacks {', '.join(missing)}")
