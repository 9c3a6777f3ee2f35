"""Norms that measure their own statistics, and their gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._numbers import Array, along, quietly, rounded, total, wide
from .activation import Described, epilogue, epilogue_backward

Axes = tuple[int, ...]


class Normalised(NamedTuple):
    y: Array
    mean: Array
    inv_std: Array


class BatchNormGradients(NamedTuple):
    dx: Array
    dweight: Array
    dbias: Array
    dresidual: Array | None


class NormGradients(NamedTuple):
    dx: Array
    dweight: Array
    dbias: Array


class RMSNormGradients(NamedTuple):
    dx: Array
    dweight: Array


class Statistics(NamedTuple):
    mean: Array
    variance: Array
    inv_std: Array
    standardised: Array


def average(values: Array, axes: Axes) -> Array:
    return np.asarray(total(values, axes) / np.prod([values.shape[axis] for axis in axes], dtype=np.float64))


def statistics(x: Array, axes: Axes, eps: float, *, is_centred: bool = True) -> Statistics:
    """Of values that include NaN or Inf, the mean and the variance are NaN."""
    mean, deviations = np.zeros(()), wide(x)
    for _ in range(2 * is_centred):  # the second round takes out the rounding of the first
        shift = average(deviations, axes)
        mean, deviations = mean + shift, deviations - shift
    variance = average(deviations**2, axes)
    inv_std = 1 / np.sqrt(variance + rounded(eps, x))
    return Statistics(mean, variance, inv_std, deviations * inv_std)


def _through_statistics(g: Array, h: Array, inv_std: Array, axes: Axes, *, is_centred: bool = True) -> Array:
    """The gradient for x, from the gradient `g` for the standardised `h`."""
    return np.asarray(inv_std * (g - (average(g, axes) if is_centred else 0) - h * average(g * h, axes)))


def _others(x: Array, axes: Sequence[int]) -> Axes:
    return tuple(axis for axis in range(x.ndim) if axis not in [a % x.ndim for a in axes])


def _per_channel(h: Array, weight: Array | None, bias: Array | None, axis: int) -> Array:
    y = h if weight is None else h * along(weight, axis, h.ndim)
    return y if bias is None else y + along(bias, axis, h.ndim)


@quietly
def batch_norm_training(
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    residual: Array | None = None,
    activation: str | Described | None = None,
    channel_axis: int = 1,
) -> Normalised:
    mean, variance, inv_std, h = statistics(x, _others(x, [channel_axis]), eps)
    if running_mean is not None and running_var is not None and x.size:
        count, momentum = x.size // mean.size, rounded(momentum, x)
        for running, newest in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            running[...] = (1 - momentum) * wide(running) + momentum * newest.reshape(running.shape)
    y = epilogue(_per_channel(h, weight, bias, channel_axis), residual, activation, x)
    return Normalised(y, mean.ravel(), inv_std.ravel())


@quietly
def batch_norm_backward(
    dy: Array,
    x: Array,
    /,
    mean: Array,
    inv_std: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    training: bool = True,
    residual: Array | None = None,
    activation: str | Described | None = None,
    channel_axis: int = 1,
) -> BatchNormGradients:
    axes, inverse = _others(x, [channel_axis]), along(inv_std, channel_axis, x.ndim)
    h = (wide(x) - along(mean, channel_axis, x.ndim)) * inverse
    dz = epilogue_backward(dy, _per_channel(h, weight, bias, channel_axis), residual, activation)
    g = _per_channel(dz, weight, None, channel_axis)
    dx = _through_statistics(g, h, inverse, axes) if training else g * inverse
    return BatchNormGradients(
        dx, total(dz * h, axes).ravel(), total(dz, axes).ravel(), None if residual is None else dz.copy()
    )


def in_groups(x: Array, groups: int, channel_axis: int) -> tuple[Array, Axes]:
    """x with its channel axis split in two, and the axes that one statistic covers."""
    axis = channel_axis % x.ndim
    split = x.reshape(*x.shape[:axis], groups, x.shape[axis] // max(groups, 1), *x.shape[axis + 1 :])
    return split, _others(split, [0, axis])


@quietly
def group_norm(
    x: Array,
    /,
    groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    activation: str | Described | None = None,
    channel_axis: int = 1,
) -> Array:
    h = statistics(*in_groups(x, groups, channel_axis), eps).standardised.reshape(x.shape)
    return epilogue(_per_channel(h, weight, bias, channel_axis), None, activation, x)


@quietly
def group_norm_backward(
    dy: Array,
    x: Array,
    /,
    groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    activation: str | Described | None = None,
    channel_axis: int = 1,
) -> NormGradients:
    split, axes = in_groups(x, groups, channel_axis)
    _, _, inv_std, standardised = statistics(split, axes, eps)
    h, others = standardised.reshape(x.shape), _others(x, [channel_axis])
    dz = epilogue_backward(dy, _per_channel(h, weight, bias, channel_axis), None, activation)
    g = _per_channel(dz, weight, None, channel_axis).reshape(split.shape)
    dx = _through_statistics(g, standardised, inv_std, axes).reshape(x.shape)
    return NormGradients(dx, total(dz * h, others).ravel(), total(dz, others).ravel())


def instance_norm(
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    activation: str | Described | None = None,
    channel_axis: int = 1,
) -> Array:
    return group_norm(x, x.shape[channel_axis], weight, bias, eps=eps, activation=activation, channel_axis=channel_axis)


def instance_norm_backward(
    dy: Array,
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
    activation: str | Described | None = None,
    channel_axis: int = 1,
) -> NormGradients:
    groups = x.shape[channel_axis]
    return group_norm_backward(dy, x, groups, weight, bias, eps=eps, activation=activation, channel_axis=channel_axis)


def _named(axis: int | Sequence[int], x: Array) -> Axes:
    return tuple(sorted(int(a) % x.ndim for a in np.atleast_1d(axis)))


def per_position(h: Array, weight: Array | None, bias: Array | None, axes: Axes) -> Array:
    y = h if weight is None else h * np.expand_dims(wide(weight), _others(h, axes))
    return y if bias is None else y + np.expand_dims(wide(bias), _others(h, axes))


def axis_gradients(
    dy: Array, h: Array, inv_std: Array, weight: Array | None, axes: Axes, *, is_centred: bool
) -> NormGradients:
    others = _others(h, axes)
    dx = _through_statistics(per_position(wide(dy), weight, None, axes), h, inv_std, axes, is_centred=is_centred)
    return NormGradients(dx, total(wide(dy) * h, others).squeeze(others), total(wide(dy), others).squeeze(others))


@quietly
def layer_norm(
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-5,
) -> Array:
    return per_position(statistics(x, _named(axis, x), eps).standardised, weight, bias, _named(axis, x))


@quietly
def layer_norm_backward(
    dy: Array,
    x: Array,
    /,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    axis: int | Sequence[int] = -1,
    eps: float = 1e-5,
) -> NormGradients:
    _, _, inv_std, h = statistics(x, _named(axis, x), eps)
    return axis_gradients(dy, h, inv_std, weight, _named(axis, x), is_centred=True)


@quietly
def rms_norm(x: Array, /, weight: Array | None = None, *, axis: int | Sequence[int] = -1, eps: float = 1e-5) -> Array:
    h = statistics(x, _named(axis, x), eps, is_centred=False).standardised
    return per_position(h, weight, None, _named(axis, x))


@quietly
def rms_norm_backward(
    dy: Array, x: Array, /, weight: Array | None = None, *, axis: int | Sequence[int] = -1, eps: float = 1e-5
) -> RMSNormGradients:
    _, _, inv_std, h = statistics(x, _named(axis, x), eps, is_centred=False)
    return RMSNormGradients(*axis_gradients(dy, h, inv_std, weight, _named(axis, x), is_centred=False)[:2])
