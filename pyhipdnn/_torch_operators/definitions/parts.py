"""What the definitions share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pyhipdnn._torch_operators.definitions.elementwise import DEFINITIONS


def pinned(x: Tensor) -> Tensor:
    """Ties what PyTorch is tracing to the example's lengths, other than the batch's."""
    for axis in range(1, x.dim()):
        length = int(x.shape[axis])  # Dynamo guards this, and torch.jit.trace only warns
        if torch._C._is_tracing():
            (x,) = x.split([length], axis)  # type: ignore[no-untyped-call]
    return x


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` would leave a node in an exported graph even where it does nothing."""
    return x if x.dtype == dtype else x.to(dtype)


def wide(x: Tensor) -> Tensor:
    return cast(x, torch.promote_types(x.dtype, torch.float32))


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    return x if source == destination else x.movedim(source, destination)


def along(values: Tensor, axes: Iterable[int], x: Tensor) -> Tensor:
    """`values` in x's dtype, shaped to lie along these axes of x."""
    chosen = set(axes)
    return cast(values, x.dtype).reshape([n if axis in chosen else 1 for axis, n in enumerate(x.shape)])


def epilogue(problem: Any, y: Tensor, residual: Tensor | None) -> Tensor:
    y = y if residual is None else y + residual
    activation = getattr(problem, "activation", None)
    return DEFINITIONS[activation.name](y, *activation.parameters.values()) if activation else y
