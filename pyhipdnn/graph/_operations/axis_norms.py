"""Layer norm and RMS norm, over the last axes, and their gradients."""

import itertools
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import force_setattr

from pyhipdnn._core import checks
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.norm.problem import KeepingAxisNorm, KeptAxisNormBackward
from pyhipdnn.graph._emitter import Emitter, Formula, Views
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes, all_or_none, scalar_value
from pyhipdnn.graph._operations.batchnorm import USUAL_EPSILON, with_epsilon
from pyhipdnn.graph._tensors import Shape, without_ones
from pyhipdnn.graph._views import View

_PHASES = ("NOT_SET", "INFERENCE", "TRAINING")


def _phase(given: int | str) -> int:
    if isinstance(given, str):
        return _PHASES.index(checks.choice("forward_phase", given.upper(), _PHASES))
    return checks.integer("forward_phase", given, 0, len(_PHASES) - 1)


class LayernormBackwardAttributes(Struct, frozen=True):
    normalized_dim_count: int = 0


class LayernormAttributes(LayernormBackwardAttributes, frozen=True):
    forward_phase: int | str = 0
    """Afterwards a number, as hipDNN writes it for this node."""

    def __post_init__(self) -> None:
        force_setattr(self, "forward_phase", _phase(self.forward_phase))


class RMSNormAttributes(Struct, frozen=True, omit_defaults=True):
    forward_phase: int | str = _PHASES[0]
    """Afterwards a name, as hipDNN writes it for this node."""

    def __post_init__(self) -> None:
        force_setattr(self, "forward_phase", _PHASES[_phase(self.forward_phase)])


def layer_axes(x: Shape, scale: Shape, count: int) -> int:
    """How many axes a layer norm covers. Without a positive `count`, the scale tells."""
    if count > 0:
        return count
    return len(scale) if len(scale) < len(x) else len(list(itertools.takewhile(lambda n: n != 1, scale[::-1]))) or 1


def _rms_axes(x: Shape, scale: Shape) -> int:
    matching = list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(x[:0:-1], scale[::-1], strict=False)))
    if not matching:
        raise ValueError(f"the dims {scale} of scale must end like the dims {x} of x, whose axis 0 is never normalised")
    return len(matching)


class _AxisNormNode(Operation):
    is_centred: ClassVar[bool]
    inverse: ClassVar[str]
    """The name of the inverse deviation."""

    def _axes(self, node: Node, x: Shape, scale: Shape) -> tuple[tuple[int, ...], Shape, Shape]:
        """Those that are normalised, the shape of a parameter, and the shape of a statistic."""
        count = layer_axes(x, scale, node.attributes.normalized_dim_count) if self.is_centred else _rms_axes(x, scale)
        first = len(x) - checks.integer("normalized_dim_count", count, 1, len(x))
        return tuple(range(first, len(x))), x[first:], x[:first] + (1,) * count

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        x, scale = inputs["x"].dims, inputs["scale"].dims
        _, parameter, statistic = self._axes(node, x, scale)
        checks.epsilon(scalar_value(inputs, "epsilon"), Tensor.dense("float32", ()))
        if self.is_centred and "dy" in inputs:
            all_or_none(node, "mean", self.inverse)
        for role, tensor in inputs.items():
            if role == "dy" and tensor.dims != x:
                raise ValueError(f"dy must have the dims {x} of x, not {tensor.dims}")
            if role in ("scale", "bias") and _from_first_long_axis(tensor.dims) != _from_first_long_axis(parameter):
                raise ValueError(f"{role} must have the normalised dims {parameter} of x, not {tensor.dims}")
            if role in ("mean", self.inverse) and without_ones(tensor.dims) != without_ones(statistic):
                raise ValueError(f"{role} must have dims {statistic}, not {tensor.dims}")
        return {"y": x, "dx": x, "mean": statistic, self.inverse: statistic, "dscale": scale, "dbias": scale}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        axes, parameter, statistic = self._axes(node, views["x"].shape, views["scale"].shape)
        out, weight, dy = views[self.OUTPUTS[0]], views["scale"].shaped(parameter), views.get("dy")
        x = plan.converted(views["x"], plan.dtype(views["x"], out, dy or out))
        dtype, roles = x.tensor.compute_dtype, {"mean": "mean", "inv_std": self.inverse}
        if dy:
            if self.inverse in views:
                known = {f: plan.converted(views[r], dtype).shaped(statistic) for f, r in roles.items() if r in views}
            else:
                known = self._measure(plan, x, views.get("epsilon"), axes, {})
            sums = {"dweight": views["dscale"], "dbias": views.get("dbias")}
            others = {field: plan.writing_optional(view, dtype, parameter) for field, view in sums.items()}
            plan.run(KeptAxisNormBackward, {"dy": dy, "x": x}, out, {"weight": weight, **known, **others}, axis=axes)
            return
        saved = {field: plan.writing_optional(views.get(role), dtype, statistic) for field, role in roles.items()}
        bias, eps = views["bias"].shaped(parameter) if "bias" in views else None, views["epsilon"].buffer.value
        if eps is not None:
            others = {"weight": weight, "bias": bias, **saved}
            plan.run(KeepingAxisNorm, {"x": x}, out, others, axis=axes, eps=eps, centred=self.is_centred)
            return
        known = self._measure(plan, x, views["epsilon"], axes, saved)
        scaled: Formula = ("mul", ("mul", ("sub", x, known.get("mean", 0)), known["inv_std"]), weight)
        plan.compute(("add", scaled, bias) if bias else scaled, out, "")

    def _measure(
        self, plan: Emitter, x: View, epsilon: View | None, axes: tuple[int, ...], saved: dict[str, View | None]
    ) -> Views:
        eps = epsilon.buffer.value if epsilon else USUAL_EPSILON
        options = {"axis": axes, "eps": eps or 0.0, "centred": self.is_centred}
        found = plan.emit(KeepingAxisNorm, {"x": x, **saved}, "measure the statistics", **options)
        if epsilon and eps is None:
            plan.compute(with_epsilon(found["inv_std"], epsilon), found["inv_std"], "add epsilon")
        return {field: found[field] for field in ("inv_std", "mean")[: 1 + self.is_centred]}


def _from_first_long_axis(dims: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda n: n == 1, dims))


class LayernormNode(_AxisNormNode):
    name, json_type, Attributes = "layernorm", "LayernormAttributes", LayernormAttributes
    is_centred, inverse = True, "inv_variance"
    INPUTS, OUTPUTS = ("x", "scale", "bias", "epsilon"), ("y", "mean", inverse)
    NULLABLE = ("mean", inverse)


class LayernormBackwardNode(_AxisNormNode):
    name, json_type, Attributes = "layernorm_backward", "LayernormBackwardAttributes", LayernormBackwardAttributes
    is_centred, inverse = True, "inv_variance"
    INPUTS, OUTPUTS = ("dy", "x", "scale", "mean", inverse, "epsilon"), ("dx", "dscale", "dbias")
    NULLABLE = ("mean", inverse, "epsilon")


class RMSNormNode(_AxisNormNode):
    name, json_type, Attributes = "rmsnorm", "RMSNormAttributes", RMSNormAttributes
    is_centred, inverse = False, "inv_rms"
    INPUTS, OUTPUTS = ("x", "scale", "epsilon", "bias"), ("y", inverse)
    OMISSIBLE = ("bias", inverse)


class RMSNormBackwardNode(_AxisNormNode):
    name, json_type = "rmsnorm_backward", "RMSNormBackwardAttributes"
    is_centred, inverse = False, "inv_rms"
    INPUTS, OUTPUTS = ("dy", "x", "scale", inverse), ("dx", "dscale", "dbias")
    OMISSIBLE = (inverse, "dbias")


OPERATIONS = (LayernormNode(), LayernormBackwardNode(), RMSNormNode(), RMSNormBackwardNode())
