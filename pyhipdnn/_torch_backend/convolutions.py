"""PyTorch's convolutions as our layers. Each function takes the arguments of the one that it replaces."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyhipdnn._ops.conv import functions as ours
from pyhipdnn._torch_backend.autograd import TorchLayer, differentiated

Call = Callable[..., Tensor]


def switches() -> tuple[bool, bool]:
    """Whether PyTorch asks for determinism, and whether it allows TF32."""
    cudnn: Any = torch.backends.cudnn  # on ROCm these steer MIOpen
    allows_tf32 = cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32
    return cudnn.deterministic or torch.are_deterministic_algorithms_enabled(), allows_tf32


def _policies(x: Tensor) -> dict[str, Any]:
    is_deterministic, allows_tf32 = switches()
    return {"deterministic": is_deterministic, "allow_tf32": allows_tf32 and x.dtype == torch.float32 and x.is_cuda}


def _layer(x: Tensor, w: Tensor, bias: Tensor | None, forward: Call, of_x: Call, of_w: Call, peer: Call) -> TorchLayer:
    if x.dim() != w.dim():
        raise ValueError("the input has no batch axis")
    axes = (0, *range(2, x.dim()))

    def with_casts(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Tensor, Sequence[Tensor]]:
        """As autocast would, but without nodes of their own: autograd widens a gradient by itself."""
        narrow = w.to(x.dtype)
        return forward(x, narrow, None if bias is None else bias.to(x.dtype)), (x, w, narrow)

    def backward(needed: Sequence[bool], dy: Tensor, x: Tensor, w: Tensor, narrow: Tensor) -> tuple[Any, ...]:
        return needed[0] and of_x(dy, x, narrow), needed[1] and of_w(dy, x, w), needed[2] and dy.sum(axes)

    def by_pytorch(needed: Sequence[bool], dy: Tensor, x: Tensor, w: Tensor, narrow: Tensor) -> tuple[Any, ...]:
        return *differentiated(lambda x, w: peer(x, w.to(x.dtype)), needed, dy, x, w), dy.sum(axes)

    return TorchLayer((x, w, bias), with_casts, backward, by_pytorch)


def conv(
    original: Call, input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: int = 1,
) -> TorchLayer:  # fmt: skip
    geometry: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options = geometry | _policies(input)
    return _layer(
        *(input, weight, bias),
        functools.partial(ours.conv, **options),
        lambda dy, x, w: ours.conv_backward_data(dy, w, tuple(x.shape), **options),
        lambda dy, x, w: ours.conv_backward_weight(dy, x, tuple(w.shape), **options),
        functools.partial(original, **geometry),
    )


def conv_transpose(
    original: Call, input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0,
    output_padding: Any = 0, groups: int = 1, dilation: Any = 1,
) -> TorchLayer:  # fmt: skip
    geometry: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    options = geometry | _policies(input)
    return _layer(
        *(input, weight, bias),
        functools.partial(ours.conv_transpose, output_padding=output_padding, **options),
        lambda dy, x, w: ours.conv(dy, w, **options)[tuple(map(slice, x.shape))],
        lambda dy, x, w: ours.conv_backward_weight(x, dy, tuple(w.shape), **options),
        functools.partial(original, output_padding=output_padding, **geometry),
    )
