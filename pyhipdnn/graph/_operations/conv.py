"""Convolution and its two gradients."""

import warnings
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import force_setattr

from pyhipdnn._core import checks
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, ConvBackwardWeight
from pyhipdnn.graph._emitter import Emitter, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes
from pyhipdnn.graph._tensors import Shape


class ConvAttributes(Struct, frozen=True):
    pre_padding: tuple[int, ...]
    post_padding: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    conv_mode: str = "CROSS_CORRELATION"

    def __post_init__(self) -> None:
        mode = checks.choice("conv_mode", self.conv_mode.upper(), ("CROSS_CORRELATION", "CONVOLUTION"))
        force_setattr(self, "conv_mode", mode)

    @property
    def flips(self) -> bool:
        return self.conv_mode == "CONVOLUTION"


class _ConvNode(Operation):
    Attributes, attributes_under = ConvAttributes, "parameters"
    problem: ClassVar[type[Problem]]

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        shapes, (output,) = {role: tensor.dims for role, tensor in inputs.items()}, self.OUTPUTS
        _check_ranks(node.attributes, shapes | declared)
        fields: dict[str, Any] = {role: Tensor.dense("float32", shape) for role, shape in shapes.items()}
        if output != "y":
            shapes[output] = declared.get(output) or _gradient_dims(node.attributes, shapes)
        dims = self.problem(**fields, **_options(node.attributes, shapes)).out.shape
        if output != "y" and not declared.get(output) and (other := _farthest_fit(node.attributes, shapes)) != dims:
            message = (
                f"{node}: {output} could have any dims from {dims} to {other}, and gets the first; declare it to choose"
            )
            warnings.warn(message, stacklevel=2)
        return {output: dims}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        options = _options(node.attributes, {role: view.shape for role, view in views.items()})
        dtype, (output,) = plan.dtype(*views.values()), self.OUTPUTS
        if (bias := plan.epilogue.bias) and bias.dtype != dtype:
            plan.epilogue = plan.epilogue._replace(bias=plan.converted(bias, plan.compute_dtype(*views.values())))
        views = {role: (plan.writing if role == output else plan.converted)(v, dtype) for role, v in views.items()}
        if node.attributes.flips:
            filters = "w" if "w" in views else "dw"
            views[filters] = views[filters].flipped()
        out = views.pop(output)
        plan.run(self.problem, views, out, **options)


class ConvFpropNode(_ConvNode):
    name, json_type, problem = "conv_fprop", "ConvolutionFwdAttributes", Conv
    INPUTS, OUTPUTS = ("x", "w"), ("y",)


class ConvDgradNode(_ConvNode):
    name, json_type, problem = "conv_dgrad", "ConvolutionBwdAttributes", ConvBackwardData
    INPUTS, OUTPUTS = ("dy", "w"), ("dx",)


class ConvWgradNode(_ConvNode):
    name, json_type, problem = "conv_wgrad", "ConvolutionWrwAttributes", ConvBackwardWeight
    INPUTS, OUTPUTS = ("x", "dy"), ("dw",)


def _options(geometry: ConvAttributes, shapes: Shapes) -> dict[str, Any]:
    image, filters = shapes.get("x") or shapes["dx"], shapes.get("w") or shapes["dw"]
    if not filters[1] or not image[1] or image[1] % filters[1]:
        raise ValueError(f"axis 1 of the filter's dims {filters} must divide axis 1 of the image's dims {image}")
    sought = {"x_shape": image} if "dx" in shapes else {"w_shape": filters} if "dw" in shapes else {}
    return sought | {
        "padding": tuple(zip(geometry.pre_padding, geometry.post_padding, strict=True)),
        "stride": geometry.stride,
        "dilation": geometry.dilation,
        "groups": image[1] // filters[1],  # hipDNN has no attribute for it
    }


def _check_ranks(geometry: ConvAttributes, shapes: Shapes) -> None:
    rank = len(next(iter(shapes.values())))
    if not 3 <= rank <= 5 or any(len(shape) != rank for shape in shapes.values()):
        raise ValueError(f"the tensors must share one rank from 3 to 5, but their dims are {shapes}")
    for name, lowest in (("pre_padding", 0), ("post_padding", 0), ("stride", 1), ("dilation", 1)):
        checks.integers(name, getattr(geometry, name), rank - 2, lowest)


def _gradient_dims(geometry: ConvAttributes, shapes: Shapes) -> Shape:
    """As hipDNN infers them: for one group, and a last window that ends where the padded image does."""
    dy, known = shapes["dy"], shapes.get("w") or shapes["x"]
    paddings = (before + after for before, after in zip(geometry.pre_padding, geometry.post_padding, strict=True))
    # From an image's extent, subtract this to get what the filter's taps after the first must span.
    travels = (stride * (n - 1) + 1 - pad for stride, n, pad in zip(geometry.stride, dy[2:], paddings, strict=True))
    axes = zip(known[2:], geometry.dilation, travels, strict=True)
    if "w" in shapes:
        return (dy[0], known[1], *(travel + dilation * (taps - 1) for taps, dilation, travel in axes))
    return (dy[1], known[1], *((extent - travel) // dilation + 1 for extent, dilation, travel in axes))


def _farthest_fit(geometry: ConvAttributes, shapes: Shapes) -> Shape:
    """Up to a stride less one pixels may follow the last window. That allows a larger image, or a smaller filter."""
    if "dx" in shapes:
        return (
            *shapes["dx"][:2],
            *(n + stride - 1 for n, stride in zip(shapes["dx"][2:], geometry.stride, strict=True)),
        )
    fewest = []
    for axis, (stride, dilation) in enumerate(zip(geometry.stride, geometry.dilation, strict=True)):
        padded = shapes["x"][axis + 2] + geometry.pre_padding[axis] + geometry.post_padding[axis]
        fewest.append(max(-(-(padded - stride * shapes["dy"][axis + 2]) // dilation), 0) + 1)
    return (*shapes["dw"][:2], *fewest)


OPERATIONS = (ConvFpropNode(), ConvDgradNode(), ConvWgradNode())
