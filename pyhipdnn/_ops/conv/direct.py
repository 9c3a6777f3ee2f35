"""The direct convolution: slow, but it runs whatever the other engines cannot."""

import dataclasses
import math
from typing import Any

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import Work, offer
from pyhipdnn._ops.conv.launches import five_axes, fused_operands, geometry, on_own_operands, three_axes, view
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn.kernels.lang.launch import Divisor, Launch

_GPU_SLOWDOWN = {"forward": 4, "data": 4, "weight": 7}
"""Its loads wait for each other, and hardly coalesce."""


def direct(problem: Convolution, device: Device) -> Candidate:
    out, tensors = problem.out, fused_operands(problem)
    views, filters_per_group = list(map(view, tensors[:2])), problem.filters.shape[0] // problem.groups
    options: tuple[str, ...] = ()
    rest: tuple[Any, ...] = (Divisor(filters_per_group),)
    if problem.direction == "data":
        rest = (
            tuple(map(Divisor, three_axes(problem.stride, 1))),
            Divisor(problem.filters.shape[1]),
            filters_per_group,
        )
    if problem.direction != "weight":
        formula = arguments.formula(problem.options.get("activation"), out)
        options, rest = (formula.name,), (*rest, formula.parameters)
        views += [(0, arguments.channel_step(tensors[2]), 0, 0, 0), view(tensors[3])]
    shapes = tuple(five_axes(tensor.shape, 1) for tensor in (problem.response, problem.image, problem.filters))
    scalars = (tuple(map(Divisor, five_axes(out.shape, 1)[1:])), shapes, (*views, view(out)), geometry(problem), *rest)
    factory = "conv.forward" if problem.direction == "forward" else f"conv.backward_{problem.direction}"
    launch = Launch(factory, options, tuple(arguments.memory(tensor, out) for tensor in tensors), scalars, out.size)
    taps = 1 if problem.direction == "weight" else math.prod(problem.filters.shape[2:])
    slowdown = _GPU_SLOWDOWN[problem.direction] if device.traits.is_gpu else 1
    work = Work(problem.nbytes, out.itemsize, 0, (200 + 40 * taps + 16 * problem.flops / out.size) * slowdown)
    return dataclasses.replace(on_own_operands(problem, offer("direct", launch, work, device)), last_resort=True)
