"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.tensor import channels_last
from pyhipdnn._ops.conv import dense
from pyhipdnn._ops.conv.problem import Conv, ConvTranspose, FusedConvolution
from pyhipdnn._ops.pool.problem import AvgPool, MaxPool
from pyhipdnn.graph._emitter import temporary
from pyhipdnn.graph._views import View
from pyhipdnn.onnx._builder import StepBuilder
from pyhipdnn.onnx._operators.base import translates

_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _geometry(b: StepBuilder, x: View) -> dict[str, Any]:
    if (count := x.tensor.rank - 2) > 3:
        raise NotSupportedError(f"it has {count} spatial axes; the limit is 3")
    pads = b.attributes.get("pads") if b["auto_pad"] == "NOTSET" else None
    return {
        "stride": b.attributes.get("strides") or [1] * count,
        "dilation": b.attributes.get("dilations") or [1] * count,
        "padding": list(zip(pads[:count], pads[count:], strict=True)) if pads else [(0, 0)] * count,
    }


def _reaches(window: Sequence[int], geometry: dict[str, Any]) -> list[int]:
    return [dilation * (taps - 1) + 1 for taps, dilation in zip(window, geometry["dilation"], strict=True)]


def _halves(b: StepBuilder, total: int) -> tuple[int, int]:
    halves = total // 2, total - total // 2
    return halves if b["auto_pad"] == "SAME_UPPER" else halves[::-1]


def _sliding(b: StepBuilder, x: View, window: Sequence[int]) -> dict[str, Any]:
    geometry = _geometry(b, x)
    if b["auto_pad"].startswith("SAME"):
        axes = zip(x.shape[2:], geometry["stride"], _reaches(window, geometry), strict=True)
        geometry["padding"] = [_halves(b, max(reach - (n % stride or stride), 0)) for n, stride, reach in axes]
    return geometry


def _convolved(
    b: StepBuilder, kind: type[FusedConvolution], x: View, w: View, bias: View | None, options: dict[str, Any]
) -> View:
    """This is where a plan's layout is imposed. Other operators keep their input's."""
    order, options = b.image_order(rank := x.tensor.rank), options | {"groups": b["group"]}
    is_depthwise = w.shape[1] == 1 and b["group"] > 1
    filter_order = (*range(1, rank), 0) if is_depthwise else channels_last(rank)
    if b.storage.is_for_cpu and kind is Conv:
        filter_order = dense.filter_order(rank)
    x, w = b.laid_out(x, order), b.laid_out(w, filter_order if b.storage.is_last else order)
    out = kind(x=x.tensor, w=w.tensor, **options).out
    result = temporary(out.dense(out.dtype, out.shape, order))
    return b.step(kind, {"x": x, "w": w, "bias": bias, "out": result}, **options)


@translates("Conv", auto_pad=_PADDINGS)
def conv(b: StepBuilder, x: View, w: View, bias: View | None = None) -> View:
    return _convolved(b, Conv, x, w, bias, _sliding(b, x, w.shape[2:]))


@translates("ConvTranspose", auto_pad=_PADDINGS)
def conv_transpose(b: StepBuilder, x: View, w: View, bias: View | None = None) -> View:
    geometry, extents = _geometry(b, x), x.shape[2:]
    extras = list(b.attributes.get("output_padding") or [0] * len(extents))
    wanted = b.attributes.get("output_shape", [])
    if not wanted and b["auto_pad"].startswith("SAME"):
        wanted = [n * stride for n, stride in zip(extents, geometry["stride"], strict=True)]
    for axis, reach in enumerate(_reaches(w.shape[2:], geometry) if wanted else ()):
        excess = geometry["stride"][axis] * (extents[axis] - 1) + extras[axis] + reach - wanted[axis - len(extents)]
        geometry["padding"][axis] = _halves(b, max(excess, 0))
        extras[axis] += max(-excess, 0)
    return _convolved(b, ConvTranspose, x, w, bias, geometry | {"output_padding": extras})


def _pooling(b: StepBuilder, x: View) -> dict[str, Any]:
    rounds_up = bool(b.attributes.get("ceil_mode")) and b["auto_pad"] == "NOTSET"
    return _sliding(b, x, b["kernel_shape"]) | {"window": b["kernel_shape"], "ceil_mode": rounds_up}


@translates("MaxPool", auto_pad=_PADDINGS)
def max_pool(b: StepBuilder, x: View) -> View:
    return b.step(MaxPool, {"x": x}, **_pooling(b, x))


@translates("AveragePool", auto_pad=_PADDINGS)
def average_pool(b: StepBuilder, x: View) -> View:
    options = _pooling(b, x) | {"count_include_pad": bool(b["count_include_pad"])}
    if options["count_include_pad"] and options["ceil_mode"] and max(b.attributes.get("dilations", [1])) > 1:
        raise NotSupportedError("with ceil_mode and dilations, ONNX's tests and PyTorch count the padding differently")
    return b.step(AvgPool, {"x": x}, **options)
