"""Softmax along the last axis. Unlike the function, it gives zeros for a row of -inf."""

import math

from msgspec import Struct

from pyhipdnn._ops.reduce.problem import Reduce
from pyhipdnn._ops.softmax.problem import Softmax
from pyhipdnn.graph._emitter import Emitter, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes


class SoftmaxAttributes(Struct, frozen=True):
    stats_use_log2: bool = False


class SoftmaxNode(Operation):
    name, json_type, Attributes = "softmax", "SoftmaxAttributes", SoftmaxAttributes
    INPUTS, OUTPUTS, OMISSIBLE = ("p",), ("s", "stats"), ("stats",)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        return {"s": inputs["p"].dims, "stats": (*inputs["p"].dims[:-1], 1)}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        p, s, stats = views["p"], views["s"], views.get("stats")
        p = plan.converted(p, plan.compute_dtype(p, s) if stats else plan.dtype(p, s))
        highest = plan.emit(Reduce, {"x": p}, "find rows of -inf", axis=-1, mode="max")["out"]
        shares = plan.emit(Softmax, {"x": p, "out": s if s.dtype == p.dtype else None})["out"]
        is_masked = ("cmp_eq", highest, -math.inf)
        if stats:  # the largest share is exp(highest - stats)
            largest = plan.emit(Reduce, {"x": shares}, "find the largest share", axis=-1, mode="max")["out"]
            logarithm = ("binary_select", highest, ("sub", highest, ("log", largest)), is_masked)
            formula = ("mul", logarithm, 1 / math.log(2) if node.attributes.stats_use_log2 else 1)
            plan.compute(formula, stats.shaped(highest.shape), "take the log-sum-exp")
        plan.compute(("binary_select", 0, shares, is_masked), s, "zero the rows of -inf")


OPERATIONS = (SoftmaxNode(),)
