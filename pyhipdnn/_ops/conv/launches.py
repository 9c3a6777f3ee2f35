"""What the launches of all convolution kernels share. Those kernels always have three spatial axes."""

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._ops.conv.problem import ConvBackwardData, Convolution

T = TypeVar("T")


def three_axes(values: Sequence[T], filler: T) -> tuple[T, ...]:
    return (filler,) * (3 - len(values)) + tuple(values)


def five_axes(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return values[:2] + (filler,) * (5 - len(values)) + values[2:]


def view(tensor: Tensor | None) -> tuple[int, ...]:
    return five_axes(arguments.offsets(tensor, 5), 0) if tensor else (0,) * 5


def geometry(problem: Convolution) -> tuple[tuple[int, int, int], ...]:
    """For each axis: the stride, the padding before, and the dilation."""
    return _geometry(problem.stride, problem.padding, problem.dilation)


@functools.lru_cache(256)
def _geometry(*options: tuple[Any, ...]) -> tuple[tuple[int, int, int], ...]:
    axes = zip(*options, strict=True)
    return three_axes([(stride, before, dilation) for stride, (before, _), dilation in axes], (1, 0, 1))


def fused_operands(problem: Convolution) -> tuple[Tensor | None, ...]:
    """The source, the filters, the bias, the residual and the result."""
    return (*problem.inputs, None, None, problem.out) if isinstance(problem, ConvBackwardData) else problem.operands


def on_own_operands(problem: Convolution, candidate: Candidate) -> Candidate:
    """For a candidate on the `fused_operands`."""
    if not isinstance(problem, ConvBackwardData):
        return candidate
    chain, slots = Chain(), operand_slots(problem)
    chain.add(candidate, slots["dy"], slots["w"], None, None, slots["out"])
    return chain.finish(candidate.engine, candidate.name)


def as_rows(images: Tensor) -> Tensor | None:
    """A row of channels for each pixel of each image, if all pixels lie equally far apart."""
    return images.arranged(channels_last(images.rank)).merged(images.rank - 1)
