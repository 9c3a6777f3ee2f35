"""The norms and softmax."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pyhipdnn._torch_operators.definitions.parts import along, cast, epilogue, moved, wide


def _standardised(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With its mean and variance."""
    centred = x - (mean := x.mean(tuple(axes), keepdim=True))
    variance = centred.square().mean(tuple(axes), keepdim=True)
    return centred * (variance + eps).rsqrt(), mean, variance


def _finished(problem: Any, x: Tensor, y: Tensor, weight: Any, bias: Any, residual: Any = None) -> Tensor:
    axes = problem.axis if "axis" in problem.OPTIONS else [problem.channel_axis]
    y = y if weight is None else y * along(weight, axes, y)
    y = y if bias is None else y + along(bias, axes, y)
    return cast(epilogue(problem, y, residual), x.dtype)


def batch_norm(
    problem: Any, options: dict[str, Any], x: Tensor, mean: Tensor, var: Any, inv_std: Any, **others: Any
) -> Tensor:
    y, axes = wide(x), [problem.channel_axis]
    scale = along(inv_std, axes, y) if var is None else (along(var, axes, y) + problem.eps).rsqrt()
    return _finished(problem, x, (y - along(mean, axes, y)) * scale, **others)


def batch_norm_training(
    problem: Any, options: dict[str, Any], x: Tensor, running_mean: Any, running_var: Any, **others: Any
) -> tuple[Tensor, ...]:
    """After the three results come the new values of the running statistics that there are."""
    axes = [axis for axis in range(x.dim()) if axis != problem.channel_axis]
    y, *statistics = _standardised(wide(x), axes, problem.eps)
    mean, variance = (each.detach().flatten() for each in statistics)
    count = x.numel() // max(problem.parameter_shape[0], 1)
    updated = [
        cast(wide(old.detach()) * (1 - problem.momentum) + problem.momentum * new.reshape(old.shape), old.dtype)
        if problem.x.size
        else old.clone()
        for old, new in ((running_mean, mean), (running_var, variance * count / (count - 1)))
        if old is not None
    ]
    return _finished(problem, x, y, **others), mean, (variance + problem.eps).rsqrt(), *updated


def group_norm(problem: Any, options: dict[str, Any], x: Tensor, **parameters: Any) -> Tensor:
    usual = moved(wide(x), problem.channel_axis, 1)
    grouped = usual.reshape(
        usual.shape[0], problem.group_count, math.prod(usual.shape[1:]) // max(problem.group_count, 1)
    )
    y = _standardised(grouped, [2], problem.eps)[0].reshape(usual.shape)
    return _finished(problem, x, moved(y, 1, problem.channel_axis), **parameters)


instance_norm = group_norm


def layer_norm(problem: Any, options: dict[str, Any], x: Tensor, **parameters: Any) -> Tensor:
    return _finished(problem, x, _standardised(wide(x), problem.axis, problem.eps)[0], **parameters)


def rms_norm(problem: Any, options: dict[str, Any], x: Tensor, weight: Any) -> Tensor:
    scale = (wide(x).square().mean(problem.axis, keepdim=True) + problem.eps).rsqrt()
    return _finished(problem, x, x * scale, weight, None)


def softmax(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    return x.softmax(problem.axis)


def log_softmax(problem: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    return x.log_softmax(problem.axis)
