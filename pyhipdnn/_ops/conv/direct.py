"""The direct convolution: slow, but it runs whatever the other engines cannot."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeVar

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, Convolution
from pyhipdnn.kernels.lang.launch import Divisor, Launch

T = TypeVar("T")
_GPU_SLOWDOWN = {"forward": 4, "data": 4, "weight": 7}
"""Its loads wait for each other, and hardly coalesce."""


def _three_axes(values: Sequence[T], filler: T) -> tuple[T, ...]:
    return (*[filler] * (3 - len(values)), *values)


def _five_axes(values: Sequence[int], filler: int) -> tuple[int, ...]:
    return (*values[:2], *_three_axes(values[2:], filler))


def direct(problem: Convolution, device: Device) -> Candidate:
    out, bias = problem.out, getattr(problem, "bias", None)

    def view(tensor: Tensor | None) -> tuple[int, ...]:
        return _five_axes(arguments.offsets(tensor, out.rank), 0)

    first, second = problem.inputs[:2]
    of_bias = (0, arguments.channel_step(bias), 0, 0, 0)
    axes = tuple(map(Divisor, _five_axes(out.shape, 1)[1:]))
    shapes = tuple(_five_axes(tensor.shape, 1) for tensor in (problem.response, problem.image, problem.filters))
    geometry = _three_axes(
        list(zip(problem.stride, (p[0] for p in problem.padding), problem.dilation, strict=True)), (1, 0, 1)
    )
    filters_per_group = problem.filters.shape[0] // problem.groups
    options: tuple[str, ...] = ()
    rest: tuple[Any, ...] = (Divisor(filters_per_group),)
    if isinstance(problem, Conv):
        formula = arguments.formula(problem.activation, out)
        factory, options, rest = "conv.forward", (formula.name,), (*rest, formula.parameters)
        tensors, middle = problem.operands, [of_bias, view(problem.residual)]
    elif problem.direction == "data":
        strides = tuple(map(Divisor, _three_axes(problem.stride, 1)))
        factory, rest = "conv.backward_data", (strides, Divisor(problem.filters.shape[1]), filters_per_group)
        tensors, middle = (first, second, bias, out), [of_bias]
    else:
        factory, tensors, middle = "conv.backward_weight", problem.operands, []
    pointers = tuple(arguments.memory(tensor, out) for tensor in tensors)
    scalars = (axes, shapes, (view(first), view(second), *middle, view(out)), geometry, *rest)
    taps = 1 if problem.direction == "weight" else math.prod(problem.filters.shape[2:])
    slowdown = _GPU_SLOWDOWN[problem.direction] if device.traits.is_gpu else 1
    work = Work(problem.nbytes, out.itemsize, 0, (200 + 40 * taps + 16 * problem.flops / out.size) * slowdown)
    candidate = offer("direct", Launch(factory, options, pointers, scalars, out.size), work, device)
    if isinstance(problem, ConvBackwardData):
        chain, slots = Chain(), operand_slots(problem)
        chain.add(candidate, slots["dy"], slots["w"], None, slots["out"])
        candidate = chain.finish(candidate.engine, candidate.name)
    return dataclasses.replace(candidate, last_resort=True)
