"""PyTorch's activations, as ours."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.activation.functions import activate, activate_backward
from pyhipdnn._torch_backend.autograd import TorchLayer, differentiated

_PLAIN = {getattr(functional, name): name for name in ("relu", "relu6", "silu", "mish", "hardswish")}
_ALONE = ("relu", "silu", "gelu", "mish", "leaky_relu")
"""The others are taken only after a norm. Alone, a 16-bit input often meets a kink, where we have the other slope."""


class Activated(NamedTuple):
    activation: Activation
    is_in_place: bool = False

    def may_run_alone(self, *, is_only_reader: bool) -> bool:
        return self.activation.name in _ALONE and (is_only_reader or not self.is_in_place)

    def by_pytorch(self, x: Tensor) -> Tensor:
        result: Tensor = getattr(functional, self.activation.name)(x, **self.activation.changed_parameters)
        return result


def _hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Activated | None:
    return Activated(Activation("relu6"), inplace) if (min_val, max_val) == (0, 6) else None


def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Activated:
    return Activated(Activation("leaky_relu", negative_slope=negative_slope), inplace)


def _plain(name: str) -> Callable[..., Activated]:
    return lambda input, inplace=False: Activated(Activation(name), inplace)


_READERS: dict[Any, Callable[..., Activated | None]] = {
    **{target: _plain(name) for target, name in _PLAIN.items()},
    **dict.fromkeys((torch.relu, "relu"), _plain("relu")),
    **dict.fromkeys((torch.relu_, "relu_"), lambda input: Activated(Activation("relu"), is_in_place=True)),
    functional.hardtanh: _hardtanh,
    functional.leaky_relu: _leaky_relu,
    functional.gelu: lambda input, approximate="none": Activated(Activation("gelu", approximate=approximate)),
}


def activation_of(node: Node) -> Activated | None:
    reader = _READERS.get(node.target) if node.op in ("call_function", "call_method") else None
    try:
        return reader(*node.args, **node.kwargs) if reader and node.args else None
    except (TypeError, ValueError):  # a parameter is computed in the graph
        return None


def alone(activated: Activated, input: Tensor) -> TorchLayer:
    activation = activated.activation

    def forward(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        y = activate(x, activation)
        return y, [y if activation.name == "relu" else x]  # the next layer keeps y anyway, and it tells ReLU's slope

    return TorchLayer(
        (input,),
        forward,
        lambda needed, dy, kept: [activate_backward(dy, kept, activation)],
        lambda needed, dy, kept: differentiated(activated.by_pytorch, needed, dy, kept),
    )
