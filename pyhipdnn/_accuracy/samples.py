"""Parts of a problem that can be checked on their own: blocks that cover it, and tools for sampling a large one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._accuracy.base import Arrays, Sample, accuracy_of
from pyhipdnn._accuracy.guarded_arrays import GuardedArray, Index
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor, numpy_dtype

Integers = NDArray[np.int64]

_BLOCK_ELEMENTS = 2**18


class Block(NamedTuple):
    of_outputs: tuple[slice, ...]
    of_inputs: dict[str, tuple[slice, ...]]


def blocks(problem: Problem) -> Iterator[Block]:
    """Slices of the outputs that cover them, each with the slices of the inputs that it depends on."""
    shape, (axes, whole_inputs) = problem.out.shape, accuracy_of(problem).splitting()
    size = max(tensor.size for tensor in problem.operands if tensor)
    if not axes:
        yield Block((), dict.fromkeys(problem.INPUTS, ()))
        return
    if not problem.out.size:
        return
    axis = max(axes, key=lambda axis: min(shape[axis], size // _BLOCK_ELEMENTS))
    step = max(_BLOCK_ELEMENTS * shape[axis] // size, 1)
    for start in range(0, shape[axis], step):
        part = (*(slice(None),) * axis, slice(start, start + step))
        yield Block(part, {name: () if name in whole_inputs else part for name in problem.INPUTS})


def sample_elements(
    problem: Problem,
    inputs: Mapping[str, GuardedArray],
    budget: int,
    rng: np.random.Generator,
    per_channel: Sequence[str] = (),
) -> Sample:
    """For an operator whose every output depends on one element of each input. Each point becomes a channel."""
    index = some_points(problem.out.shape, budget // 32, rng)
    axis = problem.options.get("channel_axis", 1)
    arrays = {
        name: gather_channels(operand, index[axis]) if name in per_channel else operand.gather(index)[None]
        for name, operand in inputs.items()
    }
    changes = {"channel_axis": 1} if "channel_axis" in problem.OPTIONS else {}
    tensors = described(problem, arrays | {"out": arrays[problem.INPUTS[0]]})  # out may have a dtype of its own
    return Sample(problem.replace(**tensors, **changes), arrays, index, 0)


def described(problem: Problem, arrays: Arrays) -> dict[str, Any]:
    tensors: dict[str, Tensor] = {name: getattr(problem, name, problem.first) for name in arrays}
    return {name: Tensor.dense(tensors[name].dtype, array.shape) for name, array in arrays.items()}


def some_points(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> list[Integers]:
    """The first and last element, then corners, then points of which many lie at or next to a border."""
    order, index = np.arange(max(count, 2)), []
    for axis, n in enumerate(shape):
        at_border = np.clip(rng.choice((0, 1, n - 2, n - 1), len(order)), 0, n - 1)
        coordinates = np.where(rng.random(len(order)) < 0.3, at_border, rng.integers(n, size=len(order)))
        corners = min(2 ** len(shape), len(order) // 2)
        coordinates[:corners] = (order[:corners] >> axis & 1) * (n - 1)
        coordinates[-1] = n - 1
        index.append(coordinates)
    return index


def subset(n: int, count: int, rng: np.random.Generator) -> Integers:
    """Distinct positions below `n`, among them the first and the last."""
    return np.arange(n) if n <= max(count, 2) else np.unique([0, n - 1, *rng.integers(n, size=max(count - 2, 0))])


def index_of(shape: Sequence[int], chosen: Mapping[int, Integers]) -> Index:
    """The chosen positions along some axes, and all along the others."""
    return np.ix_(*(chosen.get(axis, np.arange(n)) for axis, n in enumerate(shape)))


def whole_lines(
    shape: Sequence[int], axes: Sequence[int], budget: int, rng: np.random.Generator
) -> dict[int, Integers]:
    """Positions along the other axes, which with all of `axes` give about `budget` elements."""
    others = [axis for axis, n in enumerate(shape) if axis not in axes and n > 1]
    each = (budget / 4 / math.prod(shape[axis] for axis in axes)) ** (1 / max(len(others), 1))
    return {axis: subset(shape[axis], int(each), rng) for axis in others}


def keep_only(operand: GuardedArray, index: Index) -> None:
    """Sets every other element to 0."""
    values = operand.gather(index)
    operand.tile(np.zeros(1, numpy_dtype(operand.tensor.dtype)))
    operand.scatter(index, values)


def gather_channels(operand: GuardedArray, channels: Integers) -> Any:
    return operand.gather([np.minimum(channels, n - 1) for n in operand.tensor.shape])


def gather_padded(operand: GuardedArray, index: Index, outside: float = 0.0) -> Any:
    """Like `gather`, with `outside` wherever a coordinate is out of range."""
    clipped = [np.clip(coordinates, 0, n - 1) for coordinates, n in zip(index, operand.tensor.shape, strict=True)]
    inside = math.prod(sorted((a == b for a, b in zip(index, clipped, strict=True)), key=np.size))
    return np.where(inside, operand.gather(clipped), outside)


def on_axis(values: Integers, axis: int, rank: int) -> Integers:
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])
