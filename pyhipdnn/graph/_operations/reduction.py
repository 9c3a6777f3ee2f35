"""A reduction along the axes on which its result has length 1."""

from msgspec import Struct
from msgspec.structs import force_setattr

from pyhipdnn._core import checks
from pyhipdnn._ops.reduce.problem import MODES, Reduce
from pyhipdnn.graph._emitter import Emitter, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes


class ReductionAttributes(Struct, frozen=True):
    mode: str
    is_deterministic: bool = False
    """Only carried along: every reduction repeats bit for bit."""

    def __post_init__(self) -> None:
        force_setattr(self, "mode", checks.choice("mode", self.mode.lower(), MODES))


class ReductionNode(Operation):
    name, json_type, Attributes, has_flat_operands = "reduction", "ReductionAttributes", ReductionAttributes, True
    INPUTS, OUTPUTS = ("in",), ("out",)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        x, y = inputs["in"].dims, declared.get("out")
        if not y:
            raise ValueError("the result needs dims, which say what is reduced")
        if x == y or len(x) != len(y) or any(n not in (1, whole) for whole, n in zip(x, y, strict=True)):
            raise ValueError(f"the result's dims {y} must be the input's {x}, with one or more of them reduced to 1")
        return declared

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        x, out = views["in"], views["out"]
        axes = [axis for axis, n in enumerate(x.shape) if n != out.shape[axis]]
        if plan.dtype(x, out) == "float64":
            x = plan.converted(x, "float64")
        plan.emit(Reduce, {"x": x, "out": out}, axis=axes, mode=node.attributes.mode)


OPERATIONS = (ReductionNode(),)
