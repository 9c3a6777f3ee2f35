"""Gives a step the bias, the residual and the activation that follow it, as far as its problem takes them."""

from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn._ops.batchnorm.problem import Add
from pyhipdnn._ops.conv.problem import FusedConvolution
from pyhipdnn._ops.linear.problem import Linear
from pyhipdnn.graph._passes.chains import single_operation
from pyhipdnn.graph._passes.uses import merge_pairs
from pyhipdnn.graph._views import Step, View


def fuse_epilogues(steps: list[Step]) -> list[Step]:
    return merge_pairs(steps, _with_tail)


def _with_tail(head: Step, tail: Step) -> Step | None:
    link, out = head.views["out"], tail.views["out"]
    if head.problem.options.get("activation") or link.tensor != out.tensor:
        return None
    if type(tail.problem) is Activate and not tail.purpose:
        head = _as_add(head) or head
        takes_it = "activation" in head.problem.OPTIONS
        return head.changed({"out": out}, activation=tail.problem.activation) if takes_it else None
    others = [term for term in single_operation(tail, "add") or () if term != link]
    if len(others) != 1 or not isinstance(summand := others[0], View) or summand.dtype != out.dtype:
        return None
    if isinstance(head.problem, FusedConvolution | Linear) and "bias" not in head.views:
        axis, distinct = -1 if isinstance(head.problem, Linear) else 1, summand.without_repeats()
        if distinct.tensor.size == distinct.shape[axis] == out.shape[axis]:
            return head.changed({"bias": distinct.shaped((out.shape[axis],)), "out": out})
    if "residual" in head.problem.INPUTS and "residual" not in head.views and summand.tensor == out.tensor:
        return head.changed({"residual": summand, "out": out})
    return None


def _as_add(step: Step) -> Step | None:
    """A sum of two arrays, as the problem that can take an activation."""
    terms, out = single_operation(step, "add"), step.views["out"]
    if not terms or not all(isinstance(term, View) and term.tensor == out.tensor for term in terms):
        return None
    problem = Add(x=out.tensor, residual=out.tensor, out=out.tensor)
    return Step(problem, {"x": terms[0], "residual": terms[1], "out": out}, step.nodes)
