"""LRN and the activations."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _clamp(x: Tensor, lower: float, upper: float, negative_slope: float) -> Tensor:
    capped = torch.where(x > upper, upper, x)
    if lower == -math.inf:
        return capped
    return torch.where(x <= lower, lower + negative_slope * (x - lower) if negative_slope else lower, capped)


# PyTorch's own have the other slope at their upper kinks, which does not matter to an export.
def _relu6(x: Tensor) -> Tensor:
    return functional.relu6(x) if torch.onnx.is_in_onnx_export() else _clamp(x, 0.0, 6.0, 0.0)


def _hardswish(x: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():
        return functional.hardswish(x)
    return torch.where(x > 3, x, (middle := _clamp(x, -3.0, 3.0, 0.0)) * (middle + 3) / 6)


def _rectified_power(x: Tensor, shift: float, scale: float, exponent: float) -> Tensor:
    base = shift + scale * x
    return torch.where(base <= 0, 0.0, torch.where(base <= 0, 1.0, base) ** exponent)  # no NaN, even in the gradient


def local_response_norm(
    x: Tensor, size: int, alpha: float, beta: float, k: float, mode: str, convention: str, channel_axis: int
) -> Tensor:
    is_across, wide = mode == "across", x.to(torch.promote_types(x.dtype, torch.float32))
    axes = [channel_axis] if is_across else [axis for axis in range(1, x.dim()) if axis != channel_axis % x.dim()]
    before, sums = size // 2 if convention == "torch" else (size - 1) // 2, wide.square()
    for axis in axes:
        padded = functional.pad(sums.transpose(axis, -1), (before, size - 1 - before))
        sums = sum((padded.narrow(-1, n, x.shape[axis]) for n in range(1, size)), padded.narrow(-1, 0, x.shape[axis]))
        sums = sums.transpose(axis, -1)
    area = 1 if convention == "tensorflow" else size ** len(axes)
    return (wide * (k + alpha / area * sums) ** -beta).to(x.dtype)


DEFINITIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(functional, name) for name in ("relu", "leaky_relu", "elu", "mish")},
    "relu6": _relu6,
    "hardswish": _hardswish,
    **{"identity": torch.clone, "abs": torch.abs, "sigmoid": torch.sigmoid, "clamp": _clamp},
    "tanh": lambda x, alpha, beta: beta * torch.tanh(alpha * x),
    "softplus": lambda x, beta: functional.softplus(x, beta, threshold=40),
    "silu": lambda x, beta: x * torch.sigmoid(beta * x),
    "gelu": lambda x, approximate: functional.gelu(x, approximate=approximate),
    "hardsigmoid": lambda x, alpha, beta: _clamp(alpha * x + beta, 0.0, 1.0, 0.0),
    "rectified_power": _rectified_power,
    "local_response_norm": local_response_norm,
}
"""Each takes x, and then the operator's options in their order."""


class _TracedLRN(torch.autograd.Function):
    """For the exporter that is built on TorchScript."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
        return local_response_norm(x, size, alpha, beta, k, "across", "miopen", 1)

    @staticmethod
    def symbolic(graph: Any, x: Any, size: int, alpha: float, beta: float, k: float) -> Any:
        return graph.op("LRN", x, size_i=size, alpha_f=alpha, beta_f=beta, bias_f=k).setType(x.type())


def lrn_node(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Any:
    """ONNX's own LRN, during an export."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return _TracedLRN.apply(x, size, alpha, beta, k)  # type: ignore[no-untyped-call, unused-ignore]
    attributes: dict[str, Any] = {"size": size, "alpha": float(alpha), "beta": float(beta), "bias": float(k)}
    return torch.onnx.ops.symbolic("LRN", (x,), attributes, dtype=x.dtype, shape=x.shape)
