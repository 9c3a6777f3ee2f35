"""MIOpenDriver's `pool` command, in the spellings of every release."""

import re
from typing import Any

from pyhipdnn._core.driver_flags import Command, Described, Flags, axis_flags, in_layout, layout_letters
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import OPERATORS, Problem
from pyhipdnn._core.tensor import ITEMSIZES, Tensor
from pyhipdnn._ops.pool.problem import Pooling

_SHAPE = re.compile(r"(\d{1,10}(?:x\d{1,10}){3,4})(?:,(\w+))?", re.ASCII)
_MODES: dict[str, tuple[str, dict[str, Any]]] = {
    "max": ("max_pool", {}),
    "avg": ("avg_pool", {"count_include_pad": False}),
    "avg_in": ("avg_pool", {}),
}


def _input(flags: Flags, dtype: str) -> Tensor:
    """Since ROCm 5.3, -W is the whole shape, with a layout or with strides."""
    if not (flags.has("input") or "x" in flags.text("in_w")):
        return Tensor.dense(dtype, flags.shape("dhw"[-flags.integer("spatial_dim", 2, 3) :]))
    text = flags.text("input" if flags.has("input") else "in_w")
    if not (found := _SHAPE.fullmatch(text)):
        raise ValueError(f"--input must be like 100x3x32x32, or 100x3x32x32,NHWC, not {text!r}")
    shape, layout = tuple(map(int, found[1].split("x"))), found[2] or ""
    if re.fullmatch(rf"\d{{1,15}}(x\d{{1,15}}){{{len(shape) - 1}}}", layout):
        return Tensor(dtype, shape, tuple(int(step) * ITEMSIZES[dtype] for step in layout.split("x")))
    return in_layout("the layout of --input", layout, dtype, shape)


def _strides(flags: Flags, axes: str) -> list[int]:
    """-v is the height's. But the logs that name the direction only in the function have the height's in -u."""
    if flags.has("pool_stride_0") or flags.has("pool_stride_1"):
        return [flags.integer("pool_stride_1"), flags.integer("pool_stride_0")]
    strides = flags.per_axis("pool_stride", axes)
    if len(axes) == 3 or flags.has("forw") or strides[0] == strides[1]:
        return strides
    if flags.direction:
        return strides[::-1]
    flags.warnings.append("-v is read as the stride of the height; logs of MIOpen up to 2.2 have that in -u")
    return strides


def _pool(flags: Flags, dtype: str) -> list[Problem]:
    x, mode = _input(flags, dtype), flags.choice("mode", ("max", "avg", "avg_in"))
    if mode not in _MODES:
        raise NotSupportedError(f"pooling with -m {mode}")
    if "logging_cmd" in flags.function or flags.direction:
        flags.require_whole("yxpquvm")
    (operator, options), axes = _MODES[mode], "dhw"[2 - x.rank :]
    window, stride, padding = flags.per_axis("win", axes), _strides(flags, axes), flags.per_axis("pad", axes, 0)
    if (pad_mode := flags.choice("pad_mode", ("default", "same", "valid"))) != "default":
        # The driver's "same" is symmetric: it drops the odd element that ours puts at the end.
        sizes = zip(x.shape[2:], window, stride, strict=True)
        padding = [max(taps - (n % step or step), 0) // 2 * (pad_mode == "same") for n, taps, step in sizes]
    fields: dict[str, Any] = {"x": x, "window": window, "stride": stride, "padding": padding} | options
    forward = OPERATORS[operator](**fields)
    # MIOpen's gradient of maxima reads the indices that its forward pass has kept.
    training = forward.replace(return_indices=True) if "return_indices" in forward.OPTIONS else forward
    backward = training.gradients()["x"].replace(out=x if not x.may_repeat_elements else None)
    if "logging_cmd" in flags.function and flags.has("forw") and not flags.integer("forw", 0, 2):
        return [backward]  # the log's 0 is the gradient, though the driver takes it for both
    is_alone = flags.integer("forw", 0, 2) == 1 or (flags.direction and not flags.has("forw"))
    return flags.directions(Forward=forward if is_alone else training, Backward=backward)


def write(problem: Pooling) -> Described:
    options, x = problem.options, problem.out if problem.is_backward else problem.first
    if "window" not in options or problem.channel_axis != 1 or max(options["dilation"]) > 1:
        return None
    mode = "max" if problem.reduction == "max" else "avg_in" if options["count_include_pad"] else "avg"
    flags: dict[str, object] = {"input": f"{'x'.join(map(str, x.shape))},{layout_letters(x)}", "mode": mode}
    flags |= axis_flags("win", options["window"]) | axis_flags("pool_stride", options["stride"])
    return "pool", flags | axis_flags("pad", [max(pair) for pair in options["padding"]]) | {
        "forw": 1 + problem.is_backward
    }


COMMANDS = [
    Command(
        "pool",
        _pool,
        "",
        "n batchsize 100, D in_d 32, d spatial_dim 2, m mode max, z pad_mode default",
        "Z win_d 3, y win_h 3, x win_w 3, o pad_d 0, p pad_h 0, q pad_w 0",
        "s pool_stride_d 1, v pool_stride_h 1, u pool_stride_w 1",
        "- input, - pool_stride_0 1, - pool_stride_1 1, - dinput, - doutput, O output, - print",
        "M index_position, I index_type, r pad_val, j in_data, k out_data, l dump_root",
    )
]
