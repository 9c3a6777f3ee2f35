"""The pointwise node, with its 47 modes."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, force_setattr

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation, checked_activation
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward, Convert
from pyhipdnn._ops.batchnorm.problem import Add
from pyhipdnn._ops.pointwise.problem import ARITIES
from pyhipdnn.graph._emitter import Emitter, Views, table, temporary
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes
from pyhipdnn.graph._tensors import Declared, Shape
from pyhipdnn.graph._views import View

_FLOAT_MAX = float(np.finfo(np.float32).max)
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "relu": (
        "clamp",
        {"relu_lower_clip": "lower", "relu_upper_clip": "upper", "relu_lower_clip_slope": "negative_slope"},
    ),
    "sigmoid": ("sigmoid", {}),
    "tanh": ("tanh", {}),
    "elu": ("elu", {"elu_alpha": "alpha"}),
    "softplus": ("softplus", {"softplus_beta": "beta"}),
    "swish": ("silu", {"swish_beta": "beta"}),
    "gelu": ("gelu", {}),
    "gelu_approx_tanh": ("gelu", {}),
    "identity": ("identity", {}),
    "abs": ("abs", {}),
}
"""Our name for each of hipDNN's activations, and for each of its parameters."""
_DIFFERENTIATED = [name for name in _ACTIVATIONS if name not in ("identity", "abs")]
FORWARD_MODES = ("identity", "abs", *(f"{name}_fwd" for name in _DIFFERENTIATED))
BACKWARD_MODES = tuple(f"{name}_bwd" for name in _DIFFERENTIATED)
INPUT_COUNTS = dict.fromkeys((*FORWARD_MODES, "gen_index"), 1) | dict.fromkeys(BACKWARD_MODES, 2) | ARITIES


class PointwiseAttributes(Struct, frozen=True):
    operation: str
    relu_lower_clip: float | None = None
    relu_upper_clip: float | None = None
    relu_lower_clip_slope: float | None = None
    swish_beta: float | None = None
    elu_alpha: float | None = None
    softplus_beta: float | None = None
    axis_tensor_uid: int | None = None
    """Despite its name, the axis itself: the one along which `gen_index` counts."""

    def __post_init__(self) -> None:
        force_setattr(self, "operation", checks.choice("the pointwise mode", self.operation.lower(), INPUT_COUNTS))
        for name, value in asdict(self).items():
            if isinstance(value, float) and not abs(value) < _FLOAT_MAX * (1 + 2**-25):
                raise ValueError(f"{name}={value} is beyond the range of float32, in which hipDNN holds it")

    @property
    def _family(self) -> str:
        return self.operation.removesuffix("_fwd").removesuffix("_bwd")

    @property
    def parameter_names(self) -> dict[str, str]:
        """The attributes that this mode reads, each with our name for it."""
        return _ACTIVATIONS[self._family][1] if self._family in _ACTIVATIONS else {}

    @property
    def activation(self) -> Activation | None:
        """What a forward mode applies, or a backward mode differentiates."""
        if self._family not in _ACTIVATIONS:
            return None
        if self._family == "gelu_approx_tanh":
            return Activation("gelu", approximate="tanh")
        given = {
            ours: value for name, ours in self.parameter_names.items() if (value := getattr(self, name)) is not None
        }
        if self._family == "relu" and not given.get("lower") and given.get("upper", math.inf) >= _FLOAT_MAX:
            slope = given.get("negative_slope")
            return Activation("leaky_relu", negative_slope=slope) if slope else Activation("relu")
        return Activation(_ACTIVATIONS[self._family][0], **given)


def broadcasts(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False))


class PointwiseNode(Operation):
    name, json_type = "pointwise", "PointwiseAttributes"
    INPUTS = NULLABLE = ("in_0", "in_1", "in_2")
    OUTPUTS = ("out_0",)
    Attributes, attributes_under = PointwiseAttributes, "inputs"

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        shapes, wanted = {role: t.dims for role, t in inputs.items()}, list(self.INPUTS[: INPUT_COUNTS[node.kind]])
        if list(shapes) != wanted:
            raise ValueError(f"it takes the inputs {', '.join(wanted)}, but has {', '.join(shapes) or 'none'}")
        if activation := node.attributes.activation:
            checked_activation(activation, Tensor.dense("float32", ()))
        rank = max(map(len, shapes.values()))
        axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes.values()), strict=True)
        dims = declared.get("out_0") or tuple(next((n for n in axis if n != 1), 1) for axis in axes)
        if len(shapes) > 1 or math.prod(shapes["in_0"]) != math.prod(dims):
            for role, shape in shapes.items():
                if not broadcasts(shape, dims):
                    raise ValueError(f"the dims {shape} of {role} do not broadcast to the result's dims {dims}")
        return {"out_0": dims}

    def models(self, inputs: Inputs, dims: Shape) -> list[Declared]:
        numbers = {role: tensor for role, tensor in inputs.items() if tensor.data_type != "boolean"} or inputs
        return [tensor for tensor in numbers.values() if tensor.dims == dims] or super().models(numbers, dims)

    def dtypes(self, node: Node, role: str) -> Sequence[str]:
        # The arithmetic is in floats, which would not wrap or divide as an int32 result should.
        return (*FLOAT_DTYPES, "boolean", *["int32"] * (role != "out_0" or node.kind == "gen_index"))

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        out = views.pop("out_0")
        if node.kind == "gen_index":
            _count(plan, node, out)
            return
        inputs = [_in_shape(plan, view, out.shape) for view in views.values()]
        if node.kind == "add":  # the other summand has become the epilogue's
            plan.run(Add, {"x": inputs[0]}, out)
        elif node.kind in BACKWARD_MODES:
            plan.run(ActivateBackward, {"dy": inputs[0], "x": inputs[1]}, out, activation=node.attributes.activation)
        elif node.kind in FORWARD_MODES:
            plan.run(Activate, {"x": inputs[0]}, out, activation=node.attributes.activation)
        else:
            _calculate(plan, node.kind, inputs, out)


def _in_shape(plan: Emitter, view: View, shape: Shape) -> View:
    if broadcasts(view.shape, shape):
        return view.broadcast(shape)
    if not view.tensor.is_dense(range(view.tensor.rank)):
        view = plan.copy(view, temporary(Tensor.dense(view.dtype, view.shape)))
    return view.reshaped(shape)


def _count(plan: Emitter, node: Node, out: View) -> None:
    if node.attributes.axis_tensor_uid is None:
        raise ValueError(f"{node} needs an axis")
    axis = checks.axis(f"the axis of {node}", node.attributes.axis_tensor_uid, out.tensor)
    counts = table(out.dtype, out.shape[axis], functools.partial(np.arange, out.shape[axis]), axis, out.tensor.rank)
    plan.emit(Convert, {"x": counts.broadcast(out.shape), "out": out})


def _calculate(plan: Emitter, mode: str, inputs: list[View], out: View) -> None:
    """A by-value scalar becomes a number of the formula, so that its dtype does not widen the arithmetic."""
    arrays = [view for view in inputs if view.buffer.value is None] or inputs
    dtype = plan.dtype(*arrays, out)
    is_wide_enough = dtype != "float64" or "float64" in [view.dtype for view in (*arrays, out)]
    floats = {
        v: v if v.dtype in FLOAT_DTYPES and is_wide_enough else plan.converted(v, dtype) for v in dict.fromkeys(arrays)
    }
    target = out if out.dtype in FLOAT_DTYPES else plan.writing(out, plan.compute_dtype(*arrays))
    plan.compute((mode, *(floats.get(view, view.buffer.value) for view in inputs)), target, "")


OPERATIONS = (PointwiseNode(),)
