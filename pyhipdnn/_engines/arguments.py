"""The arguments that several kernels take alike: pointers, strides, access widths and activations."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._core.activations import IDENTITY, Activation
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Traits
from pyhipdnn.kernels.lang.launch import Divisor, Memory
from pyhipdnn.kernels.lang.tiles import Axis, Tile

_USUAL_RANK = 5
_OPERATIONS = {"sigmoid": 5, "tanh": 14, "elu": 11, "softplus": 16, "silu": 12, "gelu": 16, "rectified_power": 14}
_OPERATIONS |= {"hardsigmoid": 5, "hardswish": 6, "mish": 16}
_memory = functools.cache(Memory)


def memory(tensor: Tensor | None, stand_in: Tensor) -> Memory:
    """An absent operand takes the dtype of `stand_in`, so that its presence alone makes no new kernel."""
    return _memory(tensor.dtype, tensor.is_whole) if tensor else _memory(stand_in.dtype)


def known_memory(tensor: Tensor | None, stand_in: Tensor, traits: Traits) -> Memory:
    """On a GPU, an operand's presence is compiled in: as a run-time test it costs registers, and so speed."""
    given = tensor is not None if traits.is_gpu else None
    return _memory(tensor.dtype, tensor.is_whole, given) if tensor else _memory(stand_in.dtype, True, given)


def offsets(tensor: Tensor | None, rank: int) -> tuple[int, ...]:
    """The strides in the units of the tensor's pointer."""
    if tensor is None:
        return (0,) * rank
    return tensor.steps if tensor.is_whole else tensor.strides


def channel_step(parameter: Tensor | None) -> int:
    """The distance between a per-channel parameter's values; only that one axis has a stride."""
    return sum(parameter.strides) // (parameter.itemsize if parameter.is_whole else 1) if parameter else 0


def reals(x: Tensor, *numbers: float) -> tuple[np.floating[Any], ...]:
    return tuple(map(np.float64 if x.compute_dtype == "float64" else np.float32, numbers))


class Formula(NamedTuple):
    name: str
    parameters: tuple[np.floating[Any], ...]
    operations: int
    """Roughly, per element."""


def formula(activation: Activation | None, x: Tensor, *, backward: bool = False) -> Formula:
    return _formula(activation or IDENTITY, x.compute_dtype, backward)


@functools.lru_cache(256)
def _formula(activation: Activation, dtype: str, backward: bool) -> Formula:
    name = "gelu_tanh" if activation.parameters.get("approximate") == "tanh" else activation.name
    name = ("absolute" if name == "abs" else name) + "_backward" * backward
    numbers = [value for value in activation.parameters.values() if isinstance(value, float)]
    with np.errstate(over="ignore"):  # a clamp's bound may round to infinity
        parameters = tuple(np.array([*numbers, 0.0, 0.0, 0.0][:3], dtype))
    return Formula(name, parameters, _OPERATIONS.get(activation.name, 2))


def share_dense_order(tensors: Iterable[Tensor | None], order: Sequence[int]) -> bool:
    return all(tensor.is_dense(order) for tensor in tensors if tensor)


def widest_chunk(x: Tensor, tensors: Iterable[Tensor | None], *extents: int) -> int:
    """The most elements of x in one GPU access, if every run starts at a multiple of that along `extents`."""
    limits = [tensor.alignment // tensor.itemsize for tensor in tensors if tensor and tensor.alignment < 16]
    return math.gcd(16 // x.itemsize, *extents, *limits)


def cpu_lanes(x: Tensor, traits: Traits) -> int:
    return traits.vector_bytes // max(x.itemsize, 4)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def channel_lanes(x: Tensor, tensors: Collection[Tensor], axis: int, traits: Traits) -> Tile | None:
    """A tile of neighbouring channels, or None if they do not lie side by side in all the tensors."""
    if not all(tensor.is_whole and tensor.steps[axis] == 1 for tensor in tensors):
        return None
    if not traits.is_gpu:
        return Tile((Axis(cpu_lanes(x, traits)),), ragged=True)
    steps = (step for tensor in tensors for other, step in enumerate(tensor.steps) if other != axis)
    chunk = widest_chunk(x, tensors, x.shape[axis], *steps)
    return Tile((Axis(chunk),), chunk)


def image_offsets(tensor: Tensor | None, channel_axis: int, spatial_axes: Sequence[int]) -> tuple[int, ...]:
    """The `offsets` of image, channel, depth, row and column, with 0 for an axis that is missing."""
    own = offsets(tensor, len(spatial_axes) + 2)
    return own[0], own[channel_axis], *[0] * (3 - len(spatial_axes)), *(own[axis] for axis in spatial_axes)


def merged_axes(out: Tensor, views: Sequence[Sequence[int]]) -> list[tuple[int, list[int]]]:
    """Extents with each view's stride, in `out`'s memory order. Axes are merged where every view allows it."""
    axes: list[tuple[int, list[int]]] = []
    for axis in out.order:
        extent, strides = out.shape[axis], [view[axis] for view in views]
        if axes and axes[-1][1] == [stride * extent for stride in strides]:
            axes[-1] = (axes[-1][0] * extent, strides)
        elif extent > 1:
            axes.append((extent, strides))
    return axes


class Walk(NamedTuple):
    """How a kernel for any views goes through its elements."""

    tile: Tile
    items: int
    scalars: tuple[Any, ...]
    """The divisors of the axes, the extent of the innermost one, and each view's strides."""


def walk(out: Tensor, views: Sequence[Sequence[int]], traits: Traits, *, constant: Sequence[int] = ()) -> Walk:
    """Goes along the `merged_axes`. The view with the strides `constant` must not change along a tile."""
    axes = merged_axes(out, views)
    if constant and not traits.is_gpu and axes and axes[-1][1][list(views).index(constant)]:
        axes = [*axes[:-2], axes[-1], axes[-2]] if len(axes) > 1 else [*axes, (1, [0] * len(views))]
    # Ranks above the usual one are rounded up, to keep the kernels few.
    rank = _USUAL_RANK if len(axes) <= _USUAL_RANK else 1 << (len(axes) - 1).bit_length()
    extents, all_strides = zip(*[(1, [0] * len(views))] * (rank - len(axes)), *axes, strict=True)
    tile = Tile((Axis(),)) if traits.is_gpu else Tile((Axis(8),), ragged=True)
    counts = (*extents[:-1], tile.axes[0].tiles_along(extents[-1]))
    described = tuple((view[:-1], view[-1]) for view in zip(*all_strides, strict=True))
    return Walk(tile, math.prod(counts), (tuple(map(Divisor, counts[1:])), extents[-1], described))
