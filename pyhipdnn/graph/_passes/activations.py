"""Finds the activations that exporters spell out: SiLU, hard swish and GELU. Each is x times a gate."""

import math
from typing import Any

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn.graph._passes.chains import single_operation
from pyhipdnn.graph._views import Step, View

Writers = dict[Any, Step]


def recognise_activations(steps: list[Step]) -> list[Step]:
    """The steps that computed the gate stay, for whatever else reads them."""
    writers, result = {step.views["out"]: step for step in steps}, []
    for step in steps:
        if single_operation(step, "mul") and (found := _recognised(step.views["out"], writers)):
            x, activation = found
            views = {"x": x, "out": step.views["out"]}
            if x.dtype == views["out"].dtype:
                problem = Activate(x=x.tensor, out=views["out"].tensor, activation=Activation(activation))
                step = Step(problem, views, step.nodes)
        result.append(step)
    return result


def _recognised(product: View, writers: Writers) -> tuple[View, str] | None:
    pair = single_operation(writers[product], "mul") or []
    for x, gate in (pair, pair[::-1]):
        if (writer := writers.get(gate)) and type(writer.problem) is Activate and writer.views["x"] == x:
            activation = writer.problem.activation
            if activation.name == "sigmoid":
                return x, "silu"
            if activation.name == "hardsigmoid" and all(map(_is_near, activation.parameters.values(), (1 / 6, 0.5))):
                return x, "hardswish"
    for inner, outer in (pair, pair[::-1]):
        factors = [*(single_operation(writers.get(inner), "mul") or ()), outer]
        views = [factor for factor in factors if isinstance(factor, View)]
        if 0.5 in factors and len(views) == 2:
            for x, gate in (views, views[::-1]):
                if _is_one_plus_erf(gate, x, writers):
                    return x, "gelu"
    return None


def _is_one_plus_erf(gate: View, x: View, writers: Writers) -> bool:
    """Of x / sqrt(2)."""
    terms = single_operation(writers.get(gate), "add") or []
    erf = next((single_operation(writers.get(term), "erf") for term in terms if term != 1), None)
    if not (1 in terms and erf):
        return False
    divided, multiplied = (single_operation(writers.get(erf[0]), name) or [] for name in ("div", "mul"))
    if divided:
        return divided[0] == x and _is_near(divided[1], math.sqrt(2))
    return x in multiplied and any(_is_near(factor, math.sqrt(0.5)) for factor in multiplied)


def _is_near(number: Any, exact: float) -> bool:
    """As float32 holds it."""
    return isinstance(number, float) and math.isclose(number, exact, rel_tol=2**-23)
