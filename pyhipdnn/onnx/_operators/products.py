"""Products of matrices."""

import numpy as np

from pyhipdnn._ops.linear.problem import Linear, MatMul
from pyhipdnn.graph._views import View
from pyhipdnn.onnx._builder import StepBuilder, broadcast
from pyhipdnn.onnx._operators.base import translates
from pyhipdnn.onnx._operators.elementwise import apply, scaled


@translates("MatMul")
def matmul(b: StepBuilder, x: View, y: View) -> View:
    if y.tensor.rank == 2:
        return b.step(Linear, {"x": x, "w": y.permuted((1, 0))})
    left = x if x.tensor.rank > 1 else b.reshaped(x, (1, *x.shape))
    right = y if y.tensor.rank > 1 else b.reshaped(y, (*y.shape, 1))
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    views = {name: broadcast(view, (*stack, *view.shape[-2:])) for name, view in (("a", left), ("b", right))}
    shape = (*stack, *x.shape[-2:-1], *y.shape[-1:] * (y.tensor.rank > 1))
    return b.reshaped(b.step(MatMul, {**views}), shape)


@translates("Gemm")
def gemm(b: StepBuilder, x: View, w: View, c: View | None = None) -> View:
    if b["transA"] and (rank := x.tensor.rank) > 1:
        x = x.permuted((*range(rank - 2), rank - 1, rank - 2))
    views = {"x": x, "w": w if b["transB"] else w.permuted(range(w.tensor.rank)[::-1])}
    y = scaled(b, b.step(Linear, {**views}), b["alpha"])
    return apply(b, "add", y, broadcast(scaled(b, c, b["beta"]), y.shape)) if c and b["beta"] else y
