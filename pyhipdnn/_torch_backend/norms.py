"""PyTorch's norms and softmax as our layers. Each function takes the arguments of the one that it replaces."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pyhipdnn._ops.activation.functions import activate_backward
from pyhipdnn._ops.batchnorm.functions import batch_norm as with_statistics
from pyhipdnn._ops.norm import functions as ours
from pyhipdnn._ops.softmax import functions as softmaxes
from pyhipdnn._torch_backend.activations import Activated
from pyhipdnn._torch_backend.autograd import TorchLayer, differentiated

Call = Callable[..., Tensor]


def batch_norm(
    original: Call, input: Tensor, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
    training: bool = False, momentum: float = 0.1, eps: float = 1e-5, *, residual: Any = None,
    activated: Activated | None = None,
) -> TorchLayer:  # fmt: skip
    """After a residual the activation is ReLU or none. The result tells its slope, so the residual is not kept."""
    activation, has_residual = activated and activated.activation, residual is not None
    keeps_result, within = has_residual and activated, None if has_residual else activated
    options: dict[str, Any] = {"training": training, "activation": within and within.activation}
    may_need_gradient = torch.is_grad_enabled()

    def forward(x: Tensor, weight: Any, bias: Any, residual: Any) -> tuple[Tensor, Sequence[Any]]:
        fused: dict[str, Any] = {"eps": eps, "residual": residual, "activation": activation}
        if training:
            # Like PyTorch's own update, this one must not count as a change that autograd objects to.
            old = {} if running_mean is None else {"running_mean": running_mean.data, "running_var": running_var.data}
            y, mean, inv_std = ours.batch_norm_training(x, weight, bias, momentum=momentum, **old, **fused)
        else:
            y = with_statistics(x, running_mean, running_var, weight, bias, **fused)
            wide = torch.promote_types(x.dtype, torch.float32)
            mean = running_mean.to(wide, copy=True) if may_need_gradient else None
            inv_std = (running_var.to(wide) + eps).rsqrt() if may_need_gradient else None
        return y, (x, weight, bias, mean, inv_std, y if keeps_result else None)

    def backward(needed: Sequence[bool], dy: Tensor, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Sequence[Any]:
        mean, inv_std, y = rest
        dy = dy if y is None else activate_backward(dy, y, "relu")
        return *ours.batch_norm_backward(dy, x, mean, inv_std, weight, bias, **options)[:3], dy

    def by_pytorch(needed: Sequence[bool], dy: Tensor, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Sequence[Any]:
        mean, inv_std, y = rest
        dy, statistics = dy if y is None else dy * (y > 0), (None, None) if training else (mean, inv_std**-2 - eps)

        def again(x: Tensor, *parameters: Any) -> Tensor:
            weight, bias = (None if each is None else each.to(mean.dtype) for each in parameters)
            y = functional.batch_norm(x, statistics[0], statistics[1], weight, bias, training, eps=eps)
            return within.by_pytorch(y) if within else y

        return *differentiated(again, needed, dy, x, weight, bias), dy

    return TorchLayer((input, weight, bias, residual), forward, backward, by_pytorch)


def _measuring(
    name: str, peer: Call, inputs: tuple[Any, ...], activated: Activated | None, **options: Any
) -> TorchLayer:
    """A norm that keeps no statistics. `inputs` has x, the weight and, if there can be one, the bias."""
    options |= {"activation": activated.activation} if activated else {}

    def named(parameters: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(("weight", "bias"), parameters, strict=False)) | options

    def again(x: Tensor, *parameters: Any) -> Tensor:
        y = peer(x, *(None if each is None else each.to(x.dtype) for each in parameters))
        return activated.by_pytorch(y) if activated else y

    return TorchLayer(
        inputs,
        lambda x, *parameters: (getattr(ours, name)(x, **named(parameters)), (x, *parameters)),
        lambda needed, dy, x, *parameters: getattr(ours, f"{name}_backward")(dy, x, **named(parameters)),
        lambda needed, dy, *kept: differentiated(again, needed, dy, *kept),
    )


def group_norm(
    original: Call, input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *,
    activated: Activated | None = None,
) -> TorchLayer:  # fmt: skip
    def peer(x: Tensor, weight: Any, bias: Any) -> Tensor:
        return original(x, num_groups, weight, bias, eps)

    return _measuring("group_norm", peer, (input, weight, bias), activated, groups=num_groups, eps=eps)


def instance_norm(
    original: Call, input: Tensor, running_mean: Any = None, running_var: Any = None, weight: Any = None,
    bias: Any = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-5, *,
    activated: Activated | None = None,
) -> TorchLayer:  # fmt: skip
    if running_mean is not None or not use_input_stats:
        raise ValueError("it tracks running statistics")

    def peer(x: Tensor, weight: Any, bias: Any) -> Tensor:
        return original(x, weight=weight, bias=bias, eps=eps)

    return _measuring("instance_norm", peer, (input, weight, bias), activated, eps=eps)


def layer_norm(
    original: Call, input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> TorchLayer:
    def peer(x: Tensor, weight: Any, bias: Any) -> Tensor:
        return original(x, normalized_shape, weight, bias, eps)

    axis = tuple(range(-len(normalized_shape), 0))
    return _measuring("layer_norm", peer, (input, weight, bias), None, axis=axis, eps=eps)


def rms_norm(original: Call, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None) -> TorchLayer:
    if eps is None and input.element_size() < 4:
        raise ValueError("PyTorch's releases differ in the default eps for 16 bits")
    eps, axis = torch.finfo(input.dtype).eps if eps is None else eps, tuple(range(-len(normalized_shape), 0))

    def peer(x: Tensor, weight: Any) -> Tensor:
        return original(x, normalized_shape, weight, eps)

    return _measuring("rms_norm", peer, (input, weight), None, axis=axis, eps=eps)


def softmax(name: str, original: Call, input: Tensor, dim: Any = None, *others: Any, **named: Any) -> TorchLayer:
    """Or its logarithm. A `dtype` among the other arguments has been applied to the input."""

    def by_pytorch(needed: Sequence[bool], dy: Tensor, y: Tensor) -> list[Tensor]:
        return [y * (dy - (dy * y).sum(dim, True)) if name == "softmax" else dy - y.exp() * dy.sum(dim, True)]

    return TorchLayer(
        (input,),
        lambda x: (y := getattr(softmaxes, name)(x, dim), (y,)),
        lambda needed, dy, y: [getattr(softmaxes, f"{name}_backward")(dy, y, dim)],
        by_pytorch,
    )
