"""Pooling, as hipDNN means it: padding may compete as 0, and a window may hold nothing else.

The pooling operators allow neither, so such a node works on a padded copy.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr

from pyhipdnn._core import checks
from pyhipdnn._core.tensor import INDEX_DTYPE, numpy_dtype
from pyhipdnn._ops.pool.problem import AvgPool, AvgPoolBackward, MaxPool, MaxPoolBackward
from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn.graph._emitter import Emitter, Formula, Views, table, temporary
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes
from pyhipdnn.graph._tensors import Shape
from pyhipdnn.graph._views import View

_CHOICES = {
    "resample_mode": ("maxpool", "avgpool_exclude_padding", "avgpool_include_padding"),
    "padding_mode": ("neg_inf_pad", "zero_pad", "padding_not_set"),
}


class ResampleBwdAttributes(Struct, frozen=True):
    pre_padding: tuple[int, ...]
    post_padding: tuple[int, ...]
    stride: tuple[int, ...]
    window: tuple[int, ...]
    resample_mode: str
    padding_mode: str = "padding_not_set"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            force_setattr(self, name, checks.choice(name, getattr(self, name).lower(), choices))

    @property
    def takes_maximum(self) -> bool:
        return self.resample_mode == "maxpool"

    @property
    def counts_padding(self) -> bool:
        return self.resample_mode == "avgpool_include_padding"

    def check(self, dims: Shape) -> None:
        if not 3 <= len(dims) <= 5:
            raise ValueError(f"its tensors must have a rank from 3 to 5, not dims {dims}")
        for name, lowest in (("pre_padding", 0), ("post_padding", 0), ("stride", 1), ("window", 1)):
            checks.integers(name, getattr(self, name), len(dims) - 2, lowest)

    def windows(self, image: Shape) -> list[Windows]:
        axes = zip(image[2:], self.window, self.stride, self.pre_padding, self.post_padding, strict=True)
        return [Windows.fixed(extent, span, stride, 1, (pre, post), False) for extent, span, stride, pre, post in axes]

    def pooled(self, image: Shape) -> Shape:
        numbers = [windows.number for windows in self.windows(image)]
        if min(*numbers, *image[2:]) < 1:
            raise ValueError(f"window={self.window} leaves no result in an image of dims {image}")
        return (*image[:2], *numbers)


class ResampleFwdAttributes(ResampleBwdAttributes, frozen=True):
    generate_index: bool = False


class _ResampleNode(Operation):
    has_flat_operands, OMISSIBLE = True, ("index",)

    def own_dtype(self, role: str, inputs: Inputs) -> str | None:
        return "int32" if role == "index" else None

    def dtypes(self, node: Node, role: str) -> Sequence[str]:
        return ("int32", INDEX_DTYPE) if role == "index" else super().dtypes(node, role)


class ResampleFwdNode(_ResampleNode):
    name, json_type, Attributes = "resample", "ResampleFwdAttributes", ResampleFwdAttributes
    INPUTS, OUTPUTS = ("x",), ("y", "index")

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        node.attributes.check(image := inputs["x"].dims)
        if "index" in node.outputs and not node.attributes.takes_maximum:
            raise ValueError(f"only maxpool has an index, not {node.attributes.resample_mode}")
        return dict.fromkeys(self.OUTPUTS, node.attributes.pooled(image))

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        x, y, attributes, windows = views["x"], views["y"], node.attributes, node.attributes.windows(views["x"].shape)
        if attributes.takes_maximum:
            index = views["index"].shaped(y.shape) if "index" in views else None
            if index and index.dtype == "int32" and math.prod(x.shape[2:]) > 2**31:
                raise ValueError(f"{node}: an int32 index cannot count the positions of dims {x.shape[2:]}")
            _maximum(plan, x, y, index, windows, skips_padding=attributes.padding_mode == "neg_inf_pad")
        elif not any(axis.has_empty_window for axis in windows):
            plan.run(AvgPool, {"x": x}, y, **_options(windows), count_include_pad=attributes.counts_padding)
        else:
            padded = _padded(plan, x, windows, plan.compute_dtype(x, y), 0)
            means = plan.emit(AvgPool, {"x": padded}, **_options(windows, is_padded=True))["out"]
            _rescale(plan, means, y, windows, counts_padding=attributes.counts_padding)


class ResampleBwdNode(_ResampleNode):
    name, json_type, Attributes = "resample_bwd", "ResampleBwdAttributes", ResampleBwdAttributes
    INPUTS, OUTPUTS = ("dy", "index"), ("dx",)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        attributes, dy = node.attributes, inputs["dy"].dims
        attributes.check(dy)
        axes = zip(dy[2:], attributes.windows(dy), strict=True)
        dx = declared.get("dx") or (*dy[:2], *((n - 1) * w.advance + w.span - w.before - w.after for n, w in axes))
        if len(dx) != len(dy) or attributes.pooled(dx) != dy:
            raise ValueError(f"pooling an image of dims {dx} does not give the dims {dy} of dy")
        if attributes.takes_maximum and ("index" not in inputs or inputs["index"].dims != dy):
            raise ValueError(f"maxpool needs an index with the dims {dy} of dy")
        return {"dx": dx}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        dy, dx, attributes = views["dy"], views["dx"], node.attributes
        windows = attributes.windows(dx.shape)
        if attributes.takes_maximum:
            unread_x = table(plan.dtype(dy, dx), 1, lambda: 0, 0, 1).broadcast(dx.shape)
            others = {"x": unread_x, "indices": plan.converted(views["index"], INDEX_DTYPE)}
            plan.run(MaxPoolBackward, {"dy": dy}, dx, others, **_options(list(map(_never_empty, windows))))
        elif not any(axis.has_empty_window for axis in windows):
            options = _options(windows) | {"count_include_pad": attributes.counts_padding}
            plan.run(AvgPoolBackward, {"dy": dy}, dx, x_shape=dx.shape, **options)
        else:
            scaled = temporary(dy.tensor.like(dtype=plan.compute_dtype(dy, dx)))
            _rescale(plan, dy, scaled, windows, counts_padding=attributes.counts_padding)
            options = _options(windows, is_padded=True) | {"x_shape": _padded_shape(dx.shape, windows)}
            plan.copy(_interior(plan.emit(AvgPoolBackward, {"dy": scaled}, **options)["out"], windows), dx)


def _options(windows: list[Windows], *, is_padded: bool = False) -> dict[str, Any]:
    padding = 0 if is_padded else [(axis.before, axis.after) for axis in windows]
    return {"window": [w.span for w in windows], "stride": [w.advance for w in windows], "padding": padding}


def _padded_shape(image: Shape, windows: list[Windows]) -> Shape:
    return (*image[:2], *(axis.before + axis.extent + axis.after for axis in windows))


def _interior(padded: View, windows: list[Windows]) -> View:
    return padded.cropped((0, 0, *(w.before for w in windows)), (*padded.shape[:2], *(w.extent for w in windows)))


def _padded(plan: Emitter, x: View, windows: list[Windows], dtype: str, fill: float) -> View:
    padded = plan.fill(temporary(x.tensor.like(dtype=dtype, shape=_padded_shape(x.shape, windows))), fill)
    plan.copy(x, _interior(padded, windows))
    return padded


def _never_empty(axis: Windows) -> Windows:
    """Wider windows that all reach the image. That changes no gradient, since the indices say where it goes."""
    right, left = max(axis.before - axis.span + 1, 0), max(axis.overhang - axis.span + 1, 0)
    return axis._replace(span=left + axis.span + right, before=axis.before + left, after=axis.after + right)


def _rescale(plan: Emitter, source: View, result: View, windows: list[Windows], *, counts_padding: bool) -> None:
    """Between a mean over whole windows and the node's mean."""

    def factors(axis: Windows) -> Any:
        starts = np.arange(axis.number) * axis.advance - axis.before
        return axis.span / np.maximum(np.minimum(starts + axis.span, axis.extent) - np.maximum(starts, 0), 1)

    formula: Formula = ("mul", source, 1)
    for number, axis in enumerate(() if counts_padding else windows, 2):
        values = functools.partial(factors, axis)
        formula = ("mul", formula, table(plan.compute_dtype(source), axis.number, values, number, len(source.shape)))
    plan.compute(formula, result, "scale the means")


def _maximum(
    plan: Emitter, x: View, y: View, index: View | None, windows: list[Windows], *, skips_padding: bool
) -> None:
    if not any(w.has_empty_window if skips_padding else w.before or w.overhang > 0 for w in windows):
        indices = index and plan.writing(index, INDEX_DTYPE)
        plan.run(MaxPool, {"x": x}, y, {"indices": indices}, **_options(windows), return_indices=bool(index))
        return
    lowest = float(ml_dtypes.finfo(numpy_dtype(y.dtype)).min)  # type: ignore[no-untyped-call]
    padded = _padded(plan, x, windows, plan.dtype(x, y), lowest if skips_padding else 0)
    found = plan.run(MaxPool, {"x": padded}, y, **_options(windows, is_padded=True), return_indices=bool(index))
    if index:
        formula = _unpadded(plan.converted(found["indices"], "float64"), windows)
        plan.compute(formula, plan.writing(index, "float64"), "take the padding out of the index")


def _unpadded(index: View, windows: list[Windows]) -> Formula:
    """The position in the image, or -1, of a position in the padded image."""
    rest: Formula = index
    position: Formula = 0
    is_inside: Formula = 1
    step = 1
    for axis in reversed(windows):
        length = axis.before + axis.extent + axis.after
        quotient = ("floor", ("div", rest, length))
        along = ("sub", rest, ("add", ("mul", quotient, length), axis.before))
        is_inside = ("mul", is_inside, ("mul", ("cmp_ge", along, 0), ("cmp_lt", along, axis.extent)))
        rest, position, step = quotient, ("add", position, ("mul", along, step)), step * axis.extent
    return ("binary_select", position, -1, is_inside)


OPERATIONS = (ResampleFwdNode(), ResampleBwdNode())
