"""Batch norm: inference, training and the gradient. `inv_variance` is `1 / sqrt(variance + epsilon)`."""

from typing import Any, ClassVar

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.batchnorm.problem import Add, BatchNorm
from pyhipdnn._ops.norm.problem import BatchNormBackward, BatchNormTraining
from pyhipdnn.graph._emitter import Emitter, Formula, Views, temporary
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.base import Inputs, Operation, Shapes, all_or_none, scalar_value, stand_ins
from pyhipdnn.graph._tensors import Shape, widest
from pyhipdnn.graph._views import View

USUAL_EPSILON = 1e-5
"""For a gradient whose node has neither statistics nor an epsilon."""
_AFFINE = {"scale": "weight", "bias": "bias"}
_STATISTICS = {"mean": "mean", "inv_variance": "inv_std"}
_PREVIOUS = {"prev_running_mean": "running_mean", "prev_running_variance": "running_var"}
_NEXT = ("next_running_mean", "next_running_variance")
_OF_INFERENCE = {**_STATISTICS, "variance": "var", **_AFFINE}


def with_epsilon(inverse: View, epsilon: View) -> Formula:
    """From an inverse deviation that was measured without, since an epsilon of run time cannot be part of a problem."""
    return ("rsqrt", ("add_square", epsilon.shaped(()), ("reciprocal", inverse)))


def _renamed(views: Views, fields: dict[str, str]) -> Views:
    return {field: views[role] for role, field in fields.items() if role in views}


def _per_channel(dims: Shape) -> Shape:
    return (1, dims[1], *[1] * (len(dims) - 2))


class BatchnormInferenceNode(Operation):
    name, json_type = "batchnorm_inference", "BatchnormInferenceAttributes"
    INPUTS: ClassVar[tuple[str, ...]] = ("x", "mean", "inv_variance", "scale", "bias")
    OUTPUTS = ("y",)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        fields: dict[str, Any] = stand_ins(inputs, {"x": "x", **_OF_INFERENCE})
        return {"y": BatchNorm(**fields, eps=scalar_value(inputs, "epsilon")).out.shape}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        parameters, epsilon = _renamed(views, _OF_INFERENCE), views.get("epsilon")
        if epsilon and epsilon.buffer.value is None:
            variance = parameters["var"]
            dtype = widest(("float32", variance.dtype, epsilon.dtype))
            summand = plan.converted(epsilon, dtype).shaped(()).broadcast(variance.shape)
            terms = {"x": plan.converted(variance, dtype), "residual": summand}
            parameters["var"] = plan.emit(Add, terms, "add epsilon")["out"]
        options = {"eps": epsilon.buffer.value or 0.0} if epsilon else {}
        plan.run(BatchNorm, {"x": views["x"]}, views["y"], parameters, **options)


class BatchnormVarianceNode(BatchnormInferenceNode):
    name, json_type = "batchnorm_inference_variance_ext", "BatchnormInferenceAttributesVarianceExt"
    INPUTS = ("x", "mean", "variance", "scale", "bias", "epsilon")


class BatchnormNode(Operation):
    name, json_type, has_peers = "batchnorm", "BatchnormAttributes", True
    INPUTS = ("x", "scale", "bias", "epsilon", *_PREVIOUS, "momentum")
    OUTPUTS = ("y", *_STATISTICS, *_NEXT)
    NULLABLE = (*_PREVIOUS, "momentum", *_STATISTICS, *_NEXT)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        all_or_none(node, *_PREVIOUS, *_NEXT)
        if _NEXT[0] in node.outputs and "momentum" not in inputs:
            raise ValueError("running statistics need a momentum")
        fields: dict[str, Any] = stand_ins(inputs, {"x": "x", **_AFFINE, **_PREVIOUS})
        BatchNormTraining(**fields, eps=scalar_value(inputs, "epsilon"), momentum=scalar_value(inputs, "momentum"))
        return dict.fromkeys(self.OUTPUTS, _per_channel(inputs["x"].dims)) | {"y": inputs["x"].dims}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        x, y, channels, eps = views["x"], views["y"], views["x"].shape[1:2], views["epsilon"].buffer.value
        dtype, affine = plan.compute_dtype(x, y), _renamed(views, _AFFINE)
        saved = {f: plan.writing_optional(views.get(role), dtype, channels) for role, f in _STATISTICS.items()}
        pairs = {
            field: (views[old].shaped(channels), views[new].shaped(channels))
            for (old, field), new in zip(_PREVIOUS.items(), _NEXT, strict=True)
            if old in views
        }
        momentum = views["momentum"].buffer.value if pairs else 1.0
        if momentum is None:  # it comes at run time, so the batch's own statistics are taken and blended afterwards
            running = {field: plan.fill(temporary(Tensor.dense(dtype, channels)), 0) for field in pairs}
        else:
            running = {
                field: plan.copy(old, plan.writing(new, widest((old.dtype, new.dtype))))
                for field, (old, new) in pairs.items()
            }
        options = {"momentum": 1.0 if momentum is None else momentum} if pairs else {}
        if eps is not None:
            plan.run(BatchNormTraining, {"x": x}, y, {**affine, **running, **saved}, eps=eps, **options)
        else:
            x = plan.converted(x, plan.dtype(x, y))
            operands = {"x": x, "mean": saved["mean"], **running}
            found = plan.emit(BatchNormTraining, operands, "measure the statistics", eps=0.0, **options)
            formula = with_epsilon(found["inv_std"], views["epsilon"])
            inverse = plan.compute(formula, saved["inv_std"] or found["inv_std"], "add epsilon")
            plan.run(BatchNorm, {"x": x}, y, {"mean": found["mean"], "inv_std": inverse, **affine})
        for field, (old, new) in pairs.items() if momentum is None else ():
            share = views["momentum"].shaped(())
            blend = ("add", ("mul", ("sub", 1, share), old), ("mul", share, running[field]))
            plan.compute(blend, new, "update a running statistic")


class BatchnormBackwardNode(Operation):
    name, json_type, has_peers = "batchnorm_backward", "BatchnormBackwardAttributes", True
    INPUTS, OUTPUTS = ("dy", "x", "scale", *_STATISTICS), ("dx", "dscale", "dbias")
    NULLABLE = tuple(_STATISTICS)

    def infer(self, node: Node, inputs: Inputs, declared: Shapes) -> Shapes:
        all_or_none(node, *_STATISTICS)
        fields: dict[str, Any] = stand_ins(inputs, {"dy": "dy", "x": "x", "scale": "weight", **_STATISTICS})
        dims = BatchNormBackward(**dict.fromkeys(_STATISTICS.values(), fields["weight"]) | fields).out.shape
        return dict.fromkeys(self.OUTPUTS, _per_channel(dims)) | {"dx": dims}

    def lower(self, plan: Emitter, node: Node, views: Views) -> None:
        dy, dx, channels = views["dy"], views["dx"], views["x"].shape[1:2]
        x = plan.converted(views["x"], plan.dtype(dy, views["x"], dx))
        known = _renamed(views, _STATISTICS)
        known = known or plan.emit(BatchNormTraining, {"x": x}, "measure the statistics", eps=USUAL_EPSILON)
        others = {
            **{field: known[field] for field in _STATISTICS.values()},
            "weight": views["scale"],
            "dweight": plan.writing_optional(views["dscale"], x.tensor.compute_dtype, channels),
            "dbias": plan.writing_optional(views["dbias"], x.tensor.compute_dtype, channels),
        }
        plan.run(BatchNormBackward, {"dy": dy, "x": x}, dx, others)


OPERATIONS = (BatchnormInferenceNode(), BatchnormVarianceNode(), BatchnormNode(), BatchnormBackwardNode())
