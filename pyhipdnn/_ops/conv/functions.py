"""Convolution."""

from collections.abc import Sequence

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, ConvBackwardWeight, ConvTranspose
from pyhipdnn._planning.dispatch import Array, Padding, PerAxis, dispatch


def conv(
    x: Array,
    w: Array,
    /,
    bias: Array = None,
    *,
    residual: Array = None,
    activation: str | Activation | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`activation(x * w + bias + residual)`, where `*` is cross-correlation over 1, 2 or 3 spatial axes.

    `x` is `(N, C, ...)` or `(C, ...)`, and `w` is `(K, C / groups, ...)`. `channel_axis` moves the channels of x and of
    the result, and counts as if there were a batch axis. `padding` is an int, an int or a `(before, after)` pair for
    each axis, `"same"` (ONNX's SAME_UPPER), `"valid"` or `"full"`. `padding_mode` is `"zeros"`, `"reflect"`,
    `"replicate"`, `"circular"` or `"symmetric"`.
    `deterministic` allows only methods that repeat bit for bit, `allow_tf32` lets float32 be multiplied as TF32,
    and `workspace_limit` bounds the temporaries in bytes.
    """
    options = (
        activation, stride, padding, dilation, groups, channel_axis, deterministic, allow_tf32, workspace_limit,
        padding_mode,
    )  # fmt: skip
    return dispatch(Conv, (x, w, bias, residual), options, out, engine)


def conv_transpose(
    x: Array,
    w: Array,
    /,
    bias: Array = None,
    *,
    residual: Array = None,
    activation: str | Activation | None = None,
    output_padding: PerAxis = 0,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`activation(adjoint of conv + bias + residual)`. `w` is `(C, K / groups, ...)`.

    `output_padding`, which must be below `stride` or `dilation`, lengthens the far end of each axis. With
    `padding="same"` each axis grows by exactly its stride.
    """
    options = (
        activation, output_padding, stride, padding, dilation, groups, channel_axis, deterministic, allow_tf32,
        workspace_limit,
    )  # fmt: skip
    return dispatch(ConvTranspose, (x, w, bias, residual), options, out, engine)


def conv_backward_data(
    dy: Array,
    w: Array,
    /,
    x_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `conv` with respect to its input of shape `x_shape`."""
    options = (
        x_shape, stride, padding, dilation, groups, channel_axis, deterministic, allow_tf32, workspace_limit,
        padding_mode,
    )  # fmt: skip
    return dispatch(ConvBackwardData, (dy, w), options, out, engine)


def conv_backward_weight(
    dy: Array,
    x: Array,
    /,
    w_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    dilation: PerAxis = 1,
    groups: int = 1,
    channel_axis: int = 1,
    deterministic: bool = False,
    allow_tf32: bool = False,
    workspace_limit: int | None = None,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `conv` with respect to its filters of shape `w_shape`."""
    options = (
        w_shape, stride, padding, dilation, groups, channel_axis, deterministic, allow_tf32, workspace_limit,
        padding_mode,
    )  # fmt: skip
    return dispatch(ConvBackwardWeight, (dy, x), options, out, engine)
