"""Samples of a large convolution, each as a small convolution of the same sums."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from pyhipdnn._accuracy.base import Sample
from pyhipdnn._accuracy.guarded_arrays import GuardedArray, Index
from pyhipdnn._accuracy.samples import (
    Integers,
    described,
    gather_channels,
    gather_padded,
    index_of,
    on_axis,
    some_points,
    subset,
)
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardWeight, Convolution


class _InUsualOrder:
    """An operand that holds images, with the axes (N, C, ...)."""

    def __init__(self, problem: Convolution, operand: GuardedArray) -> None:
        self._problem, self._operand, self.tensor = problem, operand, problem.usual(operand.tensor)

    def gather(self, index: Index) -> Any:
        return self._operand.gather(_own_index(self._problem, index))

    def scatter(self, index: Index, values: Any) -> None:
        self._operand.scatter(_own_index(self._problem, index), values)

    def clear(self, axis: int, positions: Integers) -> None:
        self._operand.clear(self._problem.axes[axis] or 0, positions)


def _own_index(problem: Convolution, index: Index) -> Index:
    return problem.in_own_order(np.broadcast_arrays(*index))


def sample(problem: Convolution, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
    if problem.axes:
        turned = {n: cast(GuardedArray, _InUsualOrder(problem, inputs[n])) for n in problem.batched if n in inputs}
        found = sample(problem.in_usual_order(), {**inputs, **turned}, budget, rng)
        return found if problem.direction == "weight" else found._replace(places=_own_index(problem, found.places))
    if problem.direction == "data" and problem.padding_mode != "zeros":
        return _of_whole_planes(problem, inputs, rng)
    return (_of_weight_gradient if problem.direction == "weight" else _of_image_or_response)(
        problem, inputs, budget, rng
    )


def _of_whole_planes(problem: Convolution, inputs: Mapping[str, GuardedArray], rng: np.random.Generator) -> Sample:
    """A pixel also gets the gradient of its copies in the padding, so it has no one window."""
    (filters, per_group), out = problem.filters.shape[:2], problem.out.shape
    images, groups, within = (subset(n, 2, rng) for n in (out[0], problem.groups, per_group))
    summed = _in_groups(groups, filters // problem.groups, np.arange(filters // problem.groups))
    arrays = {
        "dy": inputs["dy"].gather(index_of(problem.response.shape, {0: images, 1: summed})),
        "w": inputs["w"].gather(index_of(problem.filters.shape, {0: summed, 1: within})),
    }
    shape = (len(images), len(groups) * len(within), *out[2:])
    small = problem.replace(**described(problem, arrays), x_shape=shape, groups=len(groups), out=None)
    return Sample(small, arrays, index_of(out, {0: images, 1: _in_groups(groups, per_group, within)}))


def _repeated(positions: Integers, extent: int, mode: str) -> Integers:
    """The pixels that the padding repeats."""
    if mode in ("reflect", "symmetric"):
        edge = int(mode == "symmetric")
        positions = np.where(positions < 0, -positions - edge, positions)
        return np.where(positions >= extent, 2 * extent - 2 + edge - positions, positions)
    return (
        positions % extent
        if mode == "circular"
        else positions.clip(0, extent - 1)
        if mode == "replicate"
        else positions
    )


def _patches(problem: Convolution, source: GuardedArray, points: list[Integers], channels: Integers) -> Any:
    """For each point and channel, the elements of `source` that meet each tap of the filter."""
    rank = problem.first.rank
    index = [on_axis(points[0], 0, rank), on_axis(channels, 1, rank)]
    for axis, at in enumerate(points[1:]):
        stride, before = problem.stride[axis], problem.padding[axis][0]
        taps = on_axis(np.arange(problem.filters.shape[axis + 2]) * problem.dilation[axis], axis + 2, rank)
        if problem.direction == "data":
            quotient, remainder = np.divmod(on_axis(at, 0, rank) + before - taps, stride)
            index.append(np.where(remainder, -1, quotient))
        else:
            pixels = on_axis(at, 0, rank) * stride - before + taps
            index.append(_repeated(pixels, source.tensor.shape[axis + 2], problem.padding_mode))
    return gather_padded(source, index)


def _without_channels(tensor: Tensor) -> tuple[int, ...]:
    return tensor.shape[:1] + tensor.shape[2:]


def _with_channels(points: list[Integers], channels: Integers) -> Index:
    """Each point as an image of one pixel."""
    axes = enumerate([points[0], channels, *points[1:]])
    return [on_axis(values, int(axis == 1), len(points) + 1) for axis, values in axes]


def _in_groups(groups: Integers, per_group: int, chosen: Integers) -> Integers:
    return (groups[:, None] * per_group + chosen).ravel()


def _of_image_or_response(
    problem: Convolution, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator
) -> Sample:
    """Each point becomes an image of the filter's size, which a forward convolution turns into one pixel."""
    rank, taps = problem.first.rank, problem.filters.shape[2:]
    summed, per_group = (tensor.shape[1] // problem.groups for tensor in (problem.first, problem.out))
    width = math.isqrt(budget) // 16
    chosen = subset(per_group, width, rng)
    groups = subset(problem.groups, width // len(chosen), rng)
    channels, sources = _in_groups(groups, per_group, chosen), _in_groups(groups, summed, np.arange(summed))
    count = min(budget // (len(sources) * math.prod(taps)), 8 * width)
    points = some_points(_without_channels(problem.out), count, rng)
    index = _with_channels(points, channels)

    outer, inner = on_axis(channels, 0, rank), on_axis(np.arange(summed), 1, rank)
    if problem.direction == "data":
        outer, inner = outer // per_group * summed + inner, outer % per_group
    arrays = {
        "x": _patches(problem, inputs[problem.INPUTS[0]], points, sources),
        "w": inputs["w"].gather([outer, inner, *(on_axis(np.arange(n), a, rank) for a, n in enumerate(taps, 2))]),
    }
    if "bias" in inputs:
        arrays["bias"] = gather_channels(inputs["bias"], channels)
    if "residual" in inputs:
        arrays["residual"] = inputs["residual"].gather(index)
    options: dict[str, Any] = {name: problem.options.get(name) for name in ("activation", "allow_tf32")}
    return Sample(Conv(**described(problem, arrays), groups=len(groups), **options), arrays, index)


def _of_weight_gradient(
    problem: Convolution, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator
) -> Sample:
    """The sampled channels of dy become 0 but for some points.

    That makes the sample cheap, and sharp too: among millions of products a lost one would vanish in the bound.
    """
    filters, per_group, *taps = problem.filters.shape
    width = math.isqrt(budget) // 64
    chosen = subset(filters // problem.groups, width, rng)
    groups = subset(problem.groups, width // len(chosen), rng)
    channels, within = _in_groups(groups, filters // problem.groups, chosen), subset(per_group, width, rng)
    sources = _in_groups(groups, per_group, within)
    dy, x, shape = inputs["dy"], inputs["x"], (len(channels), len(within), *taps)
    index = np.ix_(channels, within, *map(np.arange, taps))
    if dy.tensor.may_repeat_elements:  # its points cannot be set one by one, so whole channels are summed
        arrays = {"dy": _whole_channels(dy, channels), "x": _whole_channels(x, sources)}
        small = problem.replace(**described(problem, arrays), w_shape=shape, groups=len(groups), out=None)
        return Sample(small, arrays, index)

    count = min(budget // (len(sources) * math.prod(taps)), 4096)
    points = list(np.unique(some_points(_without_channels(problem.response), count, rng), axis=1))
    where = _with_channels(points, channels)
    arrays = {"dy": dy.gather(where), "x": _patches(problem, x, points, sources)}
    dy.clear(1, channels)
    dy.scatter(where, arrays["dy"])
    options: dict[str, Any] = {"w_shape": shape, "groups": len(groups), "allow_tf32": problem.allow_tf32}
    return Sample(ConvBackwardWeight(**described(problem, arrays), **options), arrays, index)


def _whole_channels(operand: GuardedArray, channels: Integers) -> Any:
    batch, _, *extents = operand.tensor.shape
    return operand.gather(np.ix_(np.arange(batch), channels, *map(np.arange, extents)))
