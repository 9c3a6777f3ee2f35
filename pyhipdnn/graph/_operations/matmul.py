"""The product of two stacks of matrices. Along each axis of the stacks, one length must divide the other."""

from pyhipdnn._ops.linear.problem import MatMul
from pyhipdnn.graph._emitter import Emitter, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes
from pyhipdnn.graph._tensors import Declared, Shape


class MatmulNode(Operation):
    name, json_type = "matmul", "MatmulAttributes"
    INPUTS, OUTPUTS = ("a", "b"), ("c",)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        a, b = inputs["a"].dims, inputs["b"].dims
        if len(a) != len(b) or len(a) < 2 or a[-1] != b[-2]:
            raise ValueError(f"a and b must have dims (..., M, K) and (..., K, N) of one rank, not {a} and {b}")
        pairs = [sorted(pair) for pair in zip(a[:-2], b[:-2], strict=True)]
        if any(longer % shorter if shorter else longer > 1 for shorter, longer in pairs):
            raise ValueError(f"the batch dims {a[:-2]} of a and {b[:-2]} of b must divide one another")
        return {"c": (*(shorter and longer for shorter, longer in pairs), a[-2], b[-1])}

    def models(self, inputs: Inputs, dims: Shape) -> list[Declared]:
        return list(inputs.values())

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        dtype = plan.dtype(views["a"], views["b"])
        if (compute := plan.compute_dtype(*views.values())) == "float64":
            dtype = compute
        a, b = (plan.converted(views[role], dtype) for role in self.INPUTS)
        c = plan.writing(views["c"], dtype if views["c"].dtype == dtype else compute)
        # An axis becomes two, the second of which repeats each matrix of the shorter stack.
        for axis in reversed(range(c.tensor.rank - 2)):
            if 1 < (shorter := min(a.shape[axis], b.shape[axis])) < c.shape[axis]:
                a, b, c = (view.split(axis, shorter) for view in (a, b, c))
        a, b = (view.broadcast((*c.shape[:-2], *view.shape[-2:])) for view in (a, b))
        plan.emit(MatMul, {"a": a, "b": b, "out": c})


OPERATIONS = (MatmulNode(),)
