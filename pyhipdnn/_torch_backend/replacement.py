"""What is called in place of one of PyTorch's layers, and of those that are fused with it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyhipdnn._core.settings import log
from pyhipdnn._torch_backend import activations
from pyhipdnn._torch_backend.activations import Activated
from pyhipdnn._torch_backend.autograd import PLAIN_TYPES, REFUSALS, LayerFunction, Order, TorchLayer, in_order

Maker = Callable[..., TorchLayer]


@dataclass(eq=False)
class Replacement:
    """It takes a residual or None, and then the arguments of `original`."""

    name: str
    original: Callable[..., Tensor]
    make: Maker | None
    activated: Activated | None
    """If the layer is an activation itself."""
    fused: Activated | None
    dtype: torch.dtype
    order: Order

    def __post_init__(self) -> None:
        self.__name__ = f"pyhipdnn_{self.name}"

    def layer(self, residual: Any, x: Any, *arguments: Any, **keywords: Any) -> TorchLayer:
        x = in_order(x, self.order, self.dtype)
        if self.activated:
            return activations.alone(self.activated, x)
        keywords |= {"activated": self.fused} if self.fused else {}
        keywords |= {} if residual is None else {"residual": in_order(residual, self.order, self.dtype)}
        assert self.make
        return self.make(self.original, x, *arguments, **keywords)

    def __call__(self, residual: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            require_plain((residual, *arguments, *keywords.values()))
            found = self.layer(residual, *arguments, **keywords)
            return LayerFunction.apply(found, self.order, *found.inputs)  # type: ignore[no-untyped-call, unused-ignore]
        except REFUSALS as error:
            _tell(self.name, str(error))
        y = self.original(*arguments, **keywords)
        y = y if residual is None else (y + residual).to(self.dtype)
        return self.fused.by_pytorch(y) if self.fused else y


def require_plain(values: tuple[Any, ...]) -> None:
    if torch._C._are_functorch_transforms_active():
        raise TypeError("it is under one of torch.func's transforms")
    kinds = set(map(type, values)).difference(PLAIN_TYPES)
    if any(issubclass(kind, Tensor) for kind in kinds) or forward_ad._current_level >= 0:
        raise TypeError("it has a tensor subclass or a tangent")


@functools.lru_cache(256)
def _tell(name: str, cause: str) -> None:
    """Once for each cause."""
    log.info("PyTorch runs %s, because %s", name, cause)
