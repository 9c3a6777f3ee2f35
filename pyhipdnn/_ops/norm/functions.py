"""Norms that measure their own statistics, and their gradients."""

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.norm.problem import (
    BatchNormBackward,
    BatchNormTraining,
    GroupNorm,
    GroupNormBackward,
    InstanceNorm,
    InstanceNormBackward,
    LayerNorm,
    LayerNormBackward,
    RMSNorm,
    RMSNormBackward,
)
from pyhipdnn._planning.dispatch import Array, PerAxis, dispatch


def batch_norm_training(
    x: Array,
    /,
    weight: Array = None,
    bias: Array = None,
    *,
    running_mean: Array = None,
    running_var: Array = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    residual: Array = None,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`batch_norm` with the statistics of x itself. Returns `(y, mean, inv_std)`.

    The running statistics are updated in place, with the unbiased variance.
    """
    return dispatch(
        BatchNormTraining,
        (x, weight, bias, running_mean, running_var, residual),
        (momentum, eps, activation, channel_axis),
        out,
        engine,
    )


def batch_norm_backward(
    dy: Array,
    x: Array,
    /,
    mean: Array,
    inv_std: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    training: bool = True,
    residual: Array = None,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Returns `(dx, dweight, dbias, dresidual)`; the last is None without a residual.

    With `training=False` it is the gradient of `batch_norm`, whose statistics are constants.
    """
    return dispatch(
        BatchNormBackward,
        (dy, x, mean, inv_std, weight, bias, residual),
        (training, activation, channel_axis),
        out,
        engine,
    )


def group_norm(
    x: Array,
    /,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Normalises each of `groups` runs of channels in each image. The parameters have one value for each channel."""
    return dispatch(GroupNorm, (x, weight, bias), (groups, eps, activation, channel_axis), out, engine)


def group_norm_backward(
    dy: Array,
    x: Array,
    /,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Returns `(dx, dweight, dbias)`."""
    return dispatch(GroupNormBackward, (dy, x, weight, bias), (groups, eps, activation, channel_axis), out, engine)


def instance_norm(
    x: Array,
    /,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Normalises each channel of each image."""
    return dispatch(InstanceNorm, (x, weight, bias), (eps, activation, channel_axis), out, engine)


def instance_norm_backward(
    dy: Array,
    x: Array,
    /,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Returns `(dx, dweight, dbias)`."""
    return dispatch(InstanceNormBackward, (dy, x, weight, bias), (eps, activation, channel_axis), out, engine)


def layer_norm(
    x: Array,
    /,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: PerAxis = -1,
    eps: float = 1e-5,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Normalises over one axis or several. The parameters have the lengths of those axes, in ascending order."""
    return dispatch(LayerNorm, (x, weight, bias), (axis, eps), out, engine)


def layer_norm_backward(
    dy: Array,
    x: Array,
    /,
    weight: Array = None,
    bias: Array = None,
    *,
    axis: PerAxis = -1,
    eps: float = 1e-5,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Returns `(dx, dweight, dbias)`."""
    return dispatch(LayerNormBackward, (dy, x, weight, bias), (axis, eps), out, engine)


def rms_norm(
    x: Array,
    /,
    weight: Array = None,
    *,
    axis: PerAxis = -1,
    eps: float = 1e-5,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`weight * x / sqrt(mean(x ** 2) + eps)`, with the mean over one axis or several."""
    return dispatch(RMSNorm, (x, weight), (axis, eps), out, engine)


def rms_norm_backward(
    dy: Array,
    x: Array,
    /,
    weight: Array = None,
    *,
    axis: PerAxis = -1,
    eps: float = 1e-5,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Returns `(dx, dweight)`."""
    return dispatch(RMSNormBackward, (dy, x, weight), (axis, eps), out, engine)
