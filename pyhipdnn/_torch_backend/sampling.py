"""PyTorch's pooling and resizing as our layers. Each function takes the arguments of the one that it replaces."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyhipdnn._ops.pool import functions as pools
from pyhipdnn._ops.resize.functions import resize, resize_backward
from pyhipdnn._torch_backend.autograd import TorchLayer, differentiated

Call = Callable[..., Tensor]


def _require_batch(x: Tensor, count: int) -> None:
    if x.dim() != count + 2:
        raise ValueError("the input has no batch axis")


def _linear(x: Tensor, forward: Call, backward: Call, peer: Call) -> TorchLayer:
    """Its gradient needs only x's shape."""
    shape = tuple(x.shape)
    return TorchLayer(
        (x,),
        lambda x: (forward(x), ()),
        lambda needed, dy: [backward(dy, shape)],
        lambda needed, dy: differentiated(peer, needed, dy, torch.zeros(shape, dtype=dy.dtype, device=dy.device)),
    )


def max_pool(
    count: int, original: Call, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0,
    dilation: Any = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> TorchLayer:  # fmt: skip
    _require_batch(input, count)
    options: dict[str, Any] = {
        "stride": stride or None,
        "padding": padding,
        "dilation": dilation,
        "ceil_mode": ceil_mode,
    }
    needs_indices = input.requires_grad and torch.is_grad_enabled()
    shape, steps = input.shape, input.stride()  # with the indices, that is all that the gradient needs of the input

    def forward(x: Tensor) -> tuple[Tensor, Sequence[Any]]:
        if not needs_indices:
            return pools.max_pool(x, kernel_size, **options), ()
        y, indices = pools.max_pool(x, kernel_size, return_indices=True, **options)
        return y, (indices,)

    def backward(needed: Sequence[bool], dy: Tensor, indices: Tensor) -> list[Tensor]:
        unread = dy.new_empty_strided(shape, steps)
        return [pools.max_pool_backward(dy, unread, kernel_size, indices=indices, **options)]

    def by_pytorch(needed: Sequence[bool], dy: Tensor, indices: Tensor) -> list[Tensor]:
        zeros, places, values = (each.reshape(*shape[:2], -1) for each in (dy.new_zeros(shape), indices, dy))
        return [zeros.scatter_add(2, places, values).view(shape)]

    return TorchLayer((input,), forward, backward, by_pytorch)


def avg_pool(
    count: int, original: Call, input: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: Any = None,
) -> TorchLayer:  # fmt: skip
    _require_batch(input, count)
    if divisor_override is not None:
        raise ValueError("it has a divisor_override")
    options: dict[str, Any] = {"stride": stride or kernel_size, "padding": padding, "ceil_mode": ceil_mode}
    options["count_include_pad"] = count_include_pad
    return _linear(
        input,
        lambda x: pools.avg_pool(x, kernel_size, **options),
        lambda dy, shape: pools.avg_pool_backward(dy, shape, kernel_size, **options),
        lambda x: original(x, kernel_size, **options),
    )


def adaptive_avg_pool(count: int, original: Call, input: Tensor, output_size: Any) -> TorchLayer:
    _require_batch(input, count)
    forward, backward = pools.adaptive_avg_pool, pools.adaptive_avg_pool_backward
    return _linear(input, lambda x: forward(x, output_size), backward, lambda x: original(x, output_size))


@functools.lru_cache(256)
def _is_exact_in_float32(n: int, length: int) -> bool:
    index = np.arange(length)
    return not length or np.array_equal(
        np.floor(index.astype(np.float32) * (np.float32(n) / np.float32(length))), index * n // length
    )


def interpolate(
    original: Call, input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: Any = None, recompute_scale_factor: Any = None, antialias: bool = False,
) -> TorchLayer:  # fmt: skip
    extents, given = input.shape[2:], scale_factor if size is None else size
    each = given if isinstance(given, Sequence) else [given] * len(extents)
    lengths = [value * n if size is None else value for value, n in zip(each, extents, strict=True)]
    # PyTorch then works with a rounded scale, and may take other elements.
    if any(length % (n if mode == "nearest" else 1) for length, n in zip(lengths, extents, strict=True)):
        raise ValueError("the scale is not a whole number")
    if mode == "nearest" and not all(map(_is_exact_in_float32, extents, map(int, lengths))):
        raise ValueError("PyTorch's float32 scale takes other elements")
    if antialias or not (mode == "nearest" or mode.endswith("linear")):
        raise ValueError(f"it has mode={mode!r} and antialias={antialias}")
    linear = {"mode": "linear", "coordinates": "align_corners" if align_corners else "half_pixel"}
    options: dict[str, Any] = {"mode": mode, "coordinates": "asymmetric"} if mode == "nearest" else linear
    sizes = tuple(map(int, lengths))
    return _linear(
        input,
        lambda x: resize(x, sizes, **options),
        lambda dy, shape: resize_backward(dy, shape, **options),
        lambda x: original(x, sizes, mode=mode, align_corners=align_corners),
    )
