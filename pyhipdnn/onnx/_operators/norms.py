"""Norms, softmax and reductions."""

import math
from collections.abc import Callable
from typing import Any

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.lrn.problem import LRN
from pyhipdnn._ops.norm.problem import GroupNorm, InstanceNorm, KeepingAxisNorm, LayerNorm, RMSNorm
from pyhipdnn._ops.pool.problem import AdaptiveAvgPool
from pyhipdnn._ops.reduce.problem import Reduce
from pyhipdnn._ops.softmax.problem import LogSoftmax, Softmax
from pyhipdnn.graph._emitter import temporary
from pyhipdnn.graph._views import View
from pyhipdnn.onnx._builder import StepBuilder, axis_of, broadcast
from pyhipdnn.onnx._operators.base import translates
from pyhipdnn.onnx._operators.elementwise import apply
from pyhipdnn.onnx._operators.movement import given

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Min": "min", "Max": "max", "Mean": "avg", "L1": "norm1", "L2": "norm2"}


@translates("BatchNormalization", training_mode=(0,), spatial=(1,))
def batch_norm(b: StepBuilder, x: View, *parameters: View) -> View:
    views = dict(zip(("weight", "bias", "mean", "var"), map(b.precise, parameters), strict=True))
    with_channels = x if x.tensor.rank > 1 else b.reshaped(x, (*x.shape, 1))
    return b.step(BatchNorm, {"x": with_channels, **views}, eps=b["epsilon"]).shaped(x.shape)


@translates("InstanceNormalization")
def instance_norm(b: StepBuilder, x: View, weight: View, bias: View) -> View:
    return b.step(InstanceNorm, {"x": x, "weight": weight, "bias": bias}, eps=b["epsilon"])


@translates("GroupNormalization")
def group_norm(b: StepBuilder, x: View, weight: View, bias: View) -> View:
    groups, channels = b["num_groups"], x.shape[1]
    if b.version < 21:  # it had a weight for each group
        weight, bias = (
            b.reshaped(b.reshaped(each, (groups, 1)).broadcast((groups, channels // groups)), (channels,))
            for each in (weight, bias)
        )
    return b.step(GroupNorm, {"x": x, "weight": weight, "bias": bias}, groups=groups, eps=b["epsilon"])


def _axis_norm(b: StepBuilder, x: View, weight: View, bias: View | None, *, centred: bool) -> list[View]:
    first = axis_of(b["axis"], x.tensor.rank)
    options, shape = {"axis": tuple(range(first, x.tensor.rank)), "eps": b["epsilon"]}, x.shape[first:]
    parameters = {"weight": weight} | ({"bias": bias} if bias else {})
    # A weight may also vary along the axes that are not normalised, and is then applied afterwards.
    is_usual = all(math.prod(each.shape[: -len(shape)]) == 1 for each in parameters.values())
    views = {
        name: broadcast(b.reshaped(p, p.shape[-len(shape) :]), shape) for name, p in parameters.items() if is_usual
    }
    if any(b.wanted[1:]):
        found = b.emit(KeepingAxisNorm, {"x": x, **views}, centred=centred, **options)
    else:
        found = b.emit(LayerNorm if centred else RMSNorm, {"x": x, **views}, **options)
    y = found["out"]
    for operation, parameter in () if is_usual else zip(("mul", "add"), parameters.values(), strict=False):
        y = apply(b, operation, y, broadcast(parameter, x.shape))
    return [y, *(b.converted(found[name], b.working_dtype("float32")) for name in ("mean", "inv_std") if name in found)]


@translates("LayerNormalization", results=3)
def layer_norm(b: StepBuilder, x: View, weight: View, bias: View | None = None) -> list[View]:
    return _axis_norm(b, x, weight, bias, centred=True)


@translates("RMSNormalization")
def rms_norm(b: StepBuilder, x: View, weight: View) -> View:
    return b.converted(_axis_norm(b, x, weight, None, centred=False)[0], weight.dtype)


@translates("LRN")
def lrn(b: StepBuilder, x: View) -> View:
    return b.step(LRN, {"x": x}, size=b["size"], alpha=b["alpha"], beta=b["beta"], k=b["bias"])


def _along_axis(lines: Callable[[StepBuilder, View, int], View]) -> Callable[..., View]:
    def translate(b: StepBuilder, x: View) -> View:
        axis = axis_of(b["axis"], x.tensor.rank)
        if b.version >= 13:
            return lines(b, x, axis)
        rows = b.reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:])))  # it took all axes from this one on
        return b.reshaped(lines(b, rows, axis), x.shape)

    return translate


def _log_softmax(b: StepBuilder, x: View, axis: int) -> View:
    """ONNX wants the digits of a result near 0 too. That is log(1 - s), for the sum s of the other probabilities."""
    dtype = x.tensor.compute_dtype
    y = b.step(LogSoftmax, {"x": b.converted(x, dtype)}, axis=axis)
    s = reduced(b, b.calculate(("binary_select", ("exp", y), 0, ("cmp_lt", y, -0.5)), dtype, y), [axis], "add")
    series = ("mul", s, ("sub", ("mul", s, ("sub", -0.5, ("div", s, 3))), 1))
    is_near = ("cmp_gt", y, -(2.0 ** (-18 if dtype == "float64" else -7)))
    return b.calculate(("binary_select", series, y, is_near), x.dtype, y, s)


translates("Softmax")(_along_axis(lambda b, x, axis: b.step(Softmax, {"x": x}, axis=axis)))
translates("LogSoftmax")(_along_axis(_log_softmax))


def reduced(b: StepBuilder, x: View, axes: list[int], mode: str) -> View:
    """The axes stay, with length 1."""
    if mode == "avg" and x.tensor.size and 3 <= x.tensor.rank <= 5 and axes == list(range(2, x.tensor.rank)):
        return b.step(AdaptiveAvgPool, {"x": x}, size=1)
    if not axes:  # each element is reduced alone
        return b.reshaped(reduced(b, b.reshaped(x, (*x.shape, 1)), [x.tensor.rank], mode), x.shape)
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    out = temporary(Tensor.dense(x.dtype, shape, x.tensor.order))
    return b.step(Reduce, {"x": x, "out": out}, axis=axes, mode=mode)


def _reduction(mode: str) -> Callable[..., View]:
    def translate(b: StepBuilder, x: View, named: Any = None) -> View:
        every = () if b.attributes.get("noop_with_empty_axes") else range(x.tensor.rank)
        axes = sorted({axis_of(axis, x.tensor.rank) for axis in given(b, named, "axes") or every})
        y = reduced(b, x, axes, mode)
        return y if b["keepdims"] else b.reshaped(y, [n for axis, n in enumerate(y.shape) if axis not in axes])

    return translate


for _name, _mode in _REDUCTIONS.items():
    translates(f"Reduce{_name}", known=(1,))(_reduction(_mode))


@translates("GlobalAveragePool")
def global_average_pool(b: StepBuilder, x: View) -> View:
    return reduced(b, x, list(range(2, x.tensor.rank)), "avg")


@translates("GlobalMaxPool")
def global_max_pool(b: StepBuilder, x: View) -> View:
    return reduced(b, x, list(range(2, x.tensor.rank)), "max")
