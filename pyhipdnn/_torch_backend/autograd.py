"""Joins a layer to autograd, and leaves to PyTorch what our kernels cannot do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyhipdnn._core.errors import Declined, NotSupportedError
from pyhipdnn._core.settings import log
from pyhipdnn._torch_backend.deferred import Deferred

Order = tuple[int, ...]
REFUSALS = (TypeError, ValueError, NotSupportedError, Declined)
"""Our functions raise these before they write anything."""
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_FORMATS = {(0, 2, 3, 1): torch.channels_last} | {tuple(range(rank)): torch.contiguous_format for rank in range(6)}


class TorchLayer(NamedTuple):
    inputs: tuple[Any, ...]
    """Tensors or None, with x first."""
    forward: Callable[..., tuple[Tensor, Sequence[Any]]]
    """Takes the inputs. Gives the result, and the tensors to keep."""
    backward: Callable[..., Sequence[Any]]
    """Takes which inputs need a gradient, dy and what was kept. Gives one gradient for each input."""
    by_pytorch: Callable[..., Sequence[Any]]
    """The same from PyTorch's operators, so that it can be differentiated again."""


def in_order(tensor: Any, order: Order, dtype: torch.dtype | None = None) -> Tensor:
    """Dense, with these axes from slowest to fastest."""
    dtype = dtype or tensor.dtype
    if tensor.dim() != len(order):
        return cast(Tensor, tensor.to(dtype))
    if isinstance(tensor, Deferred):
        return cast(Tensor, tensor.in_order(order, dtype))
    known = _FORMATS.get(order)  # asking for one of these makes no view, and costs a tenth
    if tensor.is_contiguous(memory_format=known) if known else tensor.permute(order).is_contiguous():
        return cast(Tensor, tensor if tensor.dtype == dtype else tensor.to(dtype))
    return torch.empty_permuted(tensor.shape, order, dtype=dtype, device=tensor.device).copy_(tensor)


class LayerFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: TorchLayer, order: Order, *inputs: Any) -> Tensor:
        y, kept = layer.forward(*inputs)
        result = in_order(y, order)
        ctx.save_for_backward(*(kept if result is y else [result if each is y else each for each in kept]))
        ctx.backward_passes, ctx.order = (layer.backward, layer.by_pytorch), order  # not the inputs, which may be freed
        return result

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        (ours, by_pytorch), needed, kept = ctx.backward_passes, ctx.needs_input_grad[2:], ctx.saved_tensors
        gradients = None
        if not torch.is_grad_enabled() and is_plain(dy):  # else someone wants a second derivative, or many at once
            try:
                gradients = ours(needed, in_order(dy, ctx.order), *kept)
            except REFUSALS as error:
                log.info("PyTorch computes a gradient, because %s", error)
        gradients = gradients or by_pytorch(needed, dy, *kept)
        return None, None, *[each if is_needed else None for each, is_needed in zip(gradients, needed, strict=False)]


def is_plain(value: object) -> bool:
    """False for what only PyTorch's own operators can read, such as a distributed tensor or one under vmap."""
    if not isinstance(value, Tensor):
        return True
    is_wrapped = torch._C._functorch.is_legacy_batchedtensor(value) or torch._C._functorch.is_functorch_wrapped_tensor(
        value
    )
    # The gradient of sign() has no memory, and under forward mode one may carry a tangent.
    return type(value) in PLAIN_TYPES and not (is_wrapped or value._is_zerotensor() or forward_ad._current_level >= 0)


def differentiated(function: Callable[..., Tensor], needed: Sequence[bool], dy: Tensor, *inputs: Any) -> list[Any]:
    """The gradients of `function(*inputs)`, with a graph if the caller is making one."""
    wants_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(dy.device.type, enabled=False):
        # Through views, so that one input's gradient does not also count its way through another.
        given = [
            (x.view_as(x) if x.requires_grad else x.detach().requires_grad_()) if is_needed else x
            for x, is_needed in zip(inputs, needed, strict=False)
        ]
        wanted = [x for x, is_needed in zip(given, needed, strict=False) if is_needed]
        found = iter(torch.autograd.grad(function(*given), wanted, dy, create_graph=wants_graph) if wanted else ())
    return [next(found) if is_needed else None for is_needed in needed[: len(inputs)]]
