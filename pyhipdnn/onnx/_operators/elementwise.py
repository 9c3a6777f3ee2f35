"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pyhipdnn._core.activations import Activation
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn.graph._emitter import Formula
from pyhipdnn.graph._views import View
from pyhipdnn.onnx._builder import StepBuilder
from pyhipdnn.onnx._file import dtype_of
from pyhipdnn.onnx._operators.base import translates

_OPERATIONS = {
    **{
        name: name.lower() for name in ("Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Ceil", "Floor", "Sin", "Tan")
    },
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div")},
    **{name: f"logical_{name.lower()}" for name in ("Not", "And", "Or")},
    **{"Equal": "cmp_eq", "Greater": "cmp_gt", "GreaterOrEqual": "cmp_ge", "Less": "cmp_lt", "LessOrEqual": "cmp_le"},
    "Xor": "cmp_neq",
}
_OF_MANY = {"Sum": "add", "Max": "max_op", "Min": "min_op"}
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    **{name: (name.lower(), {}) for name in ("Abs", "Relu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Mish")},
    "LeakyRelu": ("leaky_relu", {"negative_slope": "alpha"}),
    "Elu": ("elu", {"alpha": "alpha"}),
    "HardSigmoid": ("hardsigmoid", {"alpha": "alpha", "beta": "beta"}),
    "Gelu": ("gelu", {"approximate": "approximate"}),
    "Swish": ("silu", {"beta": "alpha"}),
}
"""Our name, and the attribute that gives each of our parameters."""
_LONGEST_PRODUCT = 4


def apply(b: StepBuilder, operation: str, *operands: View) -> View:
    return b.calculate((operation, *operands), operands[0].dtype, *operands)


def scaled(b: StepBuilder, x: View, factor: float) -> View:
    return x if factor == 1 else b.calculate(("mul", x, factor), x.dtype, x)


def activated(b: StepBuilder, x: View, name: str, **parameters: Any) -> View:
    return b.step(Activate, {"x": x}, activation=Activation(name, **parameters))


def _of_fixed_count(operation: str) -> Callable[..., View]:
    return lambda b, *operands: apply(b, operation, *operands)


def _of_any_count(operation: str) -> Callable[..., View]:
    return lambda b, *operands: functools.reduce(functools.partial(apply, b, operation), operands)


def _activation(name: str, attributes: dict[str, str]) -> Callable[..., View]:
    return lambda b, x: activated(b, x, name, **{ours: b[theirs] for ours, theirs in attributes.items()})


for _operator, _operation in _OPERATIONS.items():
    translates(_operator)(_of_fixed_count(_operation))
for _operator, _operation in _OF_MANY.items():
    translates(_operator)(_of_any_count(_operation))
for _operator, _ours in _ACTIVATIONS.items():
    translates(_operator)(_activation(*_ours))


@translates("Mean")
def mean(b: StepBuilder, *operands: View) -> View:
    return scaled(b, _of_any_count("add")(b, *operands), 1 / len(operands))


@translates("Where")
def where(b: StepBuilder, condition: View, x: View, y: View) -> View:
    return b.calculate(("binary_select", x, y, condition), x.dtype, x, y, condition)


@translates("PRelu")
def prelu(b: StepBuilder, x: View, slope: View) -> View:
    return b.calculate(("binary_select", ("mul", x, slope), x, ("cmp_lt", x, 0)), x.dtype, x, slope)


@translates("Selu")
def selu(b: StepBuilder, x: View) -> View:
    return scaled(b, activated(b, x, "elu", alpha=b["alpha"]), b["gamma"])


@translates("Softsign")
def softsign(b: StepBuilder, x: View) -> View:
    return b.calculate(("div", x, ("add", ("max_op", x, ("neg", x)), 1)), x.dtype, x)


@translates("ThresholdedRelu")
def thresholded_relu(b: StepBuilder, x: View) -> View:
    return b.calculate(("binary_select", x, 0, ("cmp_gt", x, b["alpha"])), x.dtype, x)


@translates("Clip")
def clip(b: StepBuilder, x: View, low: View | None = None, high: View | None = None) -> View:
    lower = b.number(low) if low else b.attributes.get("min", -math.inf)
    upper = b.number(high) if high else b.attributes.get("max", math.inf)
    if lower is None or upper is None or math.inf in (lower, -upper):
        x = apply(b, "max_op", x, low) if low else x
        return apply(b, "min_op", x, high) if high else x
    if lower == 0 and upper in (6, math.inf):
        return activated(b, x, "relu6" if upper == 6 else "relu")
    return activated(b, x, "clamp", lower=min(lower, upper), upper=upper)


@translates("Pow")
def power(b: StepBuilder, x: View, y: View) -> View:
    exponent = b.number(y) if y.tensor.rank <= x.tensor.rank else None
    if exponent and exponent in range(2, _LONGEST_PRODUCT + 1):
        factors: list[Formula] = [x] * int(exponent)
        return b.calculate(functools.reduce(lambda product, factor: ("mul", product, factor), factors), x.dtype, x)
    size, half = ("max_op", x, ("neg", x)), ("mul", y, 0.5)
    is_one = ("logical_or", ("cmp_eq", y, 0), ("cmp_eq", size, 1))  # whatever the other is
    magnitude = ("binary_select", 1, ("exp", ("mul", y, ("log", size))), is_one)
    signed = ("binary_select", magnitude, ("neg", magnitude), ("cmp_eq", ("floor", half), half))
    of_negative = ("binary_select", signed, ("sqrt", x), ("cmp_eq", ("floor", y), y))  # the root is NaN
    return b.calculate(("binary_select", of_negative, magnitude, ("cmp_lt", x, 0)), x.dtype, x, y)


@translates("Cast")
def cast(b: StepBuilder, x: View) -> View:
    if (dtype := dtype_of(b["to"])) == "bool":
        return b.calculate(("cmp_neq", x, 0), x.dtype, x)
    return b.converted(x, b.working_dtype(dtype))


@translates("Identity")
def identity(b: StepBuilder, x: View) -> View:
    return x


@translates("Dropout", known=(1, 2), results=2)
def dropout(b: StepBuilder, x: View, ratio: Any = None, training: Any = None) -> list[View]:
    if training is not None and training.item() and (ratio is None or ratio.item()):
        raise NotSupportedError("it is in training mode")
    return [x, b.constant(np.ones(()), x.dtype).broadcast(x.shape)]
