"""LRN and its gradient. They are our own: hipDNN has no LRN, and refuses these types."""

from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import asdict

from pyhipdnn._core.problem import Problem
from pyhipdnn._ops.lrn.problem import LRN, LRNBackward
from pyhipdnn.graph._emitter import Emitter, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes, stand_ins


class LRNAttributes(Struct, frozen=True):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    mode: str = "across"
    convention: str = "miopen"


class _AnyLRNNode(Operation):
    Attributes, attributes_under = LRNAttributes, "parameters"
    problem: ClassVar[type[Problem]]

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        fields: dict[str, Any] = stand_ins(inputs, {role: role for role in inputs})
        return {self.OUTPUTS[0]: self.problem(**fields, **asdict(node.attributes)).out.shape}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        out = views.pop(self.OUTPUTS[0])
        plan.run(self.problem, views, out, **asdict(node.attributes))


class LRNNode(_AnyLRNNode):
    name, json_type, problem = "lrn_ext", "PyhipdnnLrnAttributes", LRN
    INPUTS, OUTPUTS = ("x",), ("y",)


class LRNBackwardNode(_AnyLRNNode):
    name, json_type, problem = "lrn_backward_ext", "PyhipdnnLrnBackwardAttributes", LRNBackward
    INPUTS, OUTPUTS = ("dy", "x"), ("dx",)


OPERATIONS = (LRNNode(), LRNBackwardNode())
