"""MIOpenDriver's `conv` command, and `CBAInfer`, which fuses a bias, batch norm and an activation with it."""

from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.driver_flags import Command, Described, Flags, axis_flags, layout_letters, shape_flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.activation.driver import read_activation
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, ConvBackwardWeight, Convolution, ConvTranspose

_FUSIONS = ("cbna", "cna", "na", "cn", "cba", "ca", "cb")
"""By fusion mode: convolution, bias, batch norm and activation."""


def _conv(flags: Flags, dtype: str) -> list[Problem]:
    is_transposed = flags.choice("mode", ("conv", "trans")) == "trans"
    return flags.directions(**_directions(flags, dtype, is_transposed, has_bias=bool(flags.integer("bias", 0))))


def _directions(flags: Flags, dtype: str, is_transposed: bool, *, has_bias: bool) -> dict[str, Problem]:
    if flags.integer("tensor_vect", 0):
        raise NotSupportedError("a vectorised layout")
    if any(flags.text(f"{tensor}_cast_type") != "-1" for tensor in ("in", "wei", "out")):
        raise NotSupportedError("convolution with cast types")
    axes = "dhw"[-flags.integer("spatial_dim", 2, 3) :]
    x = flags.tensor("in_layout", dtype, flags.shape(axes))
    groups = max(flags.integer("group_count", -checks.C_INT_MAX), 1)
    inputs, outputs = x.shape[1], _output_channels(flags, groups if is_transposed else 1)
    if inputs % groups or outputs % groups:
        raise ValueError(f"-g {groups} must divide the {inputs} input and {outputs} output channels")
    channels = (inputs, outputs // groups) if is_transposed else (outputs, inputs // groups)
    w = flags.tensor("fil_layout", dtype, (*channels, *flags.per_axis("fil", axes)))
    bias = Tensor.dense(dtype, (outputs,)) if has_bias else None
    options: dict[str, Any] = {
        "stride": flags.per_axis("conv_stride", axes),
        "padding": _padding(flags, axes, is_transposed),
        "dilation": flags.per_axis("dilation", axes),
        "groups": groups,
        "allow_tf32": flags.integer("math_type", -1, 1) == 0 and dtype == "float32",
    }
    forward: Problem
    if is_transposed:
        extra = flags.per_axis("trans_output_pad", axes, 0)
        forward = ConvTranspose(x=x, w=w, bias=bias, output_padding=extra, **options)
    else:
        forward = Conv(x=x, w=w, bias=bias, **options)
    y = flags.tensor("out_layout", dtype, forward.out.shape)
    # The gradients of a transposed convolution are those of a plain one with x and y exchanged.
    response, image = (x, y) if is_transposed else (y, x)
    return {
        "Forward": forward.replace(out=y),
        "BackwardData": Conv(x=y, w=w, out=x, **options)
        if is_transposed
        else ConvBackwardData(dy=y, w=w, x_shape=x.shape, out=x, **options),
        "BackwardWeights": ConvBackwardWeight(dy=response, x=image, w_shape=w.shape, out=w, **options),
    }


def _fused(flags: Flags, dtype: str) -> list[Problem]:
    """The log leaves the activation out, so it is the driver's default there."""
    # Later releases renamed -F to -J.
    steps = _FUSIONS[flags.integer("fusion" if flags.has("fusion") else "fusion_mode", 0, len(_FUSIONS) - 1)]
    if flags.is_logged:
        flags.require_whole("kyxpquvljg" * ("c" in steps))
    # The log has -m only without a convolution, and there it is batch norm's mode.
    is_bn_mode = flags.is_logged and "c" not in steps
    if "n" in steps and not flags.integer("activMode" if flags.is_logged else "bnMode", 0):
        raise NotSupportedError("per-activation batch norm in a fusion")
    activation = None if "a" not in steps else "relu" if is_bn_mode else read_activation(flags, "", "activMode")
    problems = [_directions(flags, dtype, False, has_bias="b" in steps)["Forward"]] if "c" in steps else []
    if "n" in steps:
        x = problems[0].out if problems else flags.tensor("in_layout", dtype, flags.shape())
        each = Tensor.dense("float32", x.shape[1:2])
        problems.append(BatchNorm(x=x, mean=each, var=each, weight=each, bias=each, eps=1e-6))
    return [*problems[:-1], problems[-1].replace(activation=activation)]


def _output_channels(flags: Flags, transposed_groups: int) -> int:
    """For a transposed convolution the driver takes -k over all groups, but MIOpen logs it for one group."""
    channels = flags.integer("out_channels")
    if flags.is_logged:
        return channels * transposed_groups
    if transposed_groups > 1:
        flags.warnings.append(
            "with -m trans and groups, -k is read as all output channels; MIOpen logs those of one group, "
            "so keep the 'Command [LogCmd...]' prefix of a line that comes from a log"
        )
    return channels


def _padding(flags: Flags, axes: str, is_transposed: bool) -> list[int]:
    mode = flags.choice("pad_mode", ("default", "same", "valid"))
    filters = flags.per_axis("fil", axes)
    is_dilated = max(flags.per_axis("dilation", axes)) > 1 and max(filters) > 1
    if mode == "default" or is_transposed or is_dilated:
        return flags.per_axis("pad", axes, 0)
    # The driver's "same" is symmetric: it drops the odd element that ours puts at the end.
    sizes = zip(flags.per_axis("in", axes), filters, flags.per_axis("conv_stride", axes), strict=True)
    return [max(taps - (n % stride or stride), 0) // 2 if mode == "same" else 0 for n, taps, stride in sizes]


def write(problem: Convolution) -> Described:
    """A fused activation is left out, as it is when we call MIOpen."""
    is_transposed = isinstance(problem, ConvTranspose)
    x, y = (problem.response, problem.image) if is_transposed else (problem.image, problem.response)
    flags = shape_flags(x.shape) | {
        "out_channels": y.shape[1],
        "spatial_dim": x.rank - 2,
        "group_count": problem.groups,
    }
    flags |= axis_flags("fil", problem.filters.shape[2:]) | axis_flags("pad", [max(pair) for pair in problem.padding])
    flags |= axis_flags("conv_stride", problem.stride) | axis_flags("dilation", problem.dilation)
    flags |= {f"{name}_layout": layout_letters(t) for name, t in (("in", x), ("fil", problem.filters), ("out", y))}
    if is_transposed:
        flags |= {"mode": "trans"} | axis_flags("trans_output_pad", problem.options["output_padding"])
    flags |= {"bias": 1} if getattr(problem, "bias", None) else {}
    flags |= {"math_type": 0} if problem.allow_tf32 else {}
    return "conv", flags | {"forw": 1 if is_transposed else {"forward": 1, "data": 2, "weight": 4}[problem.direction]}


_GEOMETRY = (
    "k out_channels 32, ! in_d 32, _ spatial_dim 2, g group_count 1, @ fil_d 3, y fil_h 3, x fil_w 3",
    "$ pad_d 0, p pad_h 0, q pad_w 0, z pad_mode default",
    "# conv_stride_d 1, u conv_stride_h 1, v conv_stride_w 1",
    "^ dilation_d 1, l dilation_h 1, j dilation_w 1",
    "I in_layout, f fil_layout, O out_layout, Z tensor_vect 0, L vector_length 1",
    "U in_cast_type -1, R wei_cast_type -1, T out_cast_type -1, s search, r pad_val",
)
_OF_FUSIONS = "n batchsize 32, - math_type -1, m activMode 3, A alpha 1, B beta 0, G gamma 1, M bnMode 0, D dot_graph"
COMMANDS = [
    Command(
        "conv",
        _conv,
        "ncHWkyxpquvljmgF",
        *_GEOMETRY,
        "n batchsize 100, m mode conv, b bias 0, M math_type -1",
        "% trans_output_pad_d 0, Y trans_output_pad_h 0, X trans_output_pad_w 0",
        "S solution, d in_data, e weights, a in_bias, D dout_data, o dump_output",
        "C verification_cache, G gpualloc, N init_output_nan",
    ),
    Command("CBAInfer", _fused, "ncHW", *_GEOMETRY, _OF_FUSIONS, "F fusion_mode 0, J fusion 0"),
    Command("CAInfer", _fused, "ncHW", *_GEOMETRY, _OF_FUSIONS, "F fusion_mode 5, J fusion 5"),
]
