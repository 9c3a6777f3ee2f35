"""Pooling's handwritten kernels: which suit a problem, and the looping ones, which take any."""

import math
from collections.abc import Callable

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.offers import ENGINE, Work, offer
from pyhipdnn._engines.planes import dense_planes
from pyhipdnn._engines.steps import best
from pyhipdnn._ops.pool import strips, tiled, whole_planes
from pyhipdnn._ops.pool.problem import MaximumBackward, Pooling
from pyhipdnn._ops.pool.views import counted_range, pointers, touched
from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn.kernels.lang.launch import Divisor, Launch
from pyhipdnn.kernels.lang.tiles import Axis, Tile


def specialised(problem: Pooling, device: Device) -> list[Candidate]:
    is_whole = all(windows.is_whole for windows in problem.windows)
    planes = dense_planes(touched(problem).values(), problem.channel_axis, problem.spatial_axes)
    if is_whole and isinstance(problem, MaximumBackward) and not problem.indices:
        at_once = whole_planes.from_small_planes(problem, planes, device) if planes else []
        return at_once or _after_finding_indices(problem, device, specialised)
    if planes and is_whole:
        return whole_planes.candidates(problem, planes, device)
    if planes and tiled.suit(problem):
        return strips.candidates(problem, planes, device) or tiled.candidates(problem, planes, device)
    return []


def general(problem: Pooling, device: Device) -> Candidate:
    if isinstance(problem, MaximumBackward) and not problem.indices:
        # Otherwise each element would search each of its windows again.
        return _after_finding_indices(problem, device, lambda *arguments: [general(*arguments)])[0]
    return _looping(problem, device)


def _after_finding_indices(
    problem: MaximumBackward, device: Device, gradients: Callable[[Pooling, Device], list[Candidate]]
) -> list[Candidate]:
    forward, found = problem.forward(return_indices=True), []
    assert forward.indices
    for gradient in gradients(problem.replace(indices=forward.indices), device):
        chain, slots = Chain(), operand_slots(problem)
        slots["indices"] = chain.temporary(forward.indices)
        chain.add(best(forward, device), slots["x"], chain.temporary(forward.out), slots["indices"])
        chain.add(gradient, *slots.values())
        found.append(chain.finish(ENGINE, gradient.name))
    return found


def _looping(problem: Pooling, device: Device) -> Candidate:
    out, spatial, tensors = problem.out, problem.spatial_axes, touched(problem).values()
    # Neighbouring channels share their windows, so where they lie side by side a work-item takes several.
    tile = arguments.channel_lanes(problem.first, tensors, problem.channel_axis, device.traits) or Tile((Axis(),))
    is_last, missing = tile.size > 1 or out.order[-1] == problem.channel_axis, 3 - len(spatial)
    channels, extents = out.shape[problem.channel_axis], [*[1] * missing, *(out.shape[axis] for axis in spatial)]
    counts = (*extents, -(-channels // tile.size)) if is_last else (channels, *extents)
    views = tuple(arguments.image_offsets(tensor, problem.channel_axis, spatial) for tensor in problem.operands)
    every = [*[Windows()] * missing, *problem.windows]
    axes = tuple(
        (
            *(w.extent, w.number, Divisor(w.advance), Divisor(w.parts), w.span, Divisor(w.dilation), w.before),
            *counted_range(problem, w),
        )
        for w in every
    )
    launch = Launch(
        f"{problem.reduction}_pool.looping{'_backward' * problem.is_backward}",
        (tile, is_last),
        pointers(problem),
        ((tuple(map(Divisor, counts)), channels, views, axes),),
        out.shape[0] * math.prod(counts),
        largest_index=max((w.before + w.extent + w.span + w.advance + w.dilation) * w.parts for w in every),
    )
    taps = problem.pooled.size * math.prod(min(w.span // w.parts // w.dilation + 1, w.extent) for w in every) / out.size
    work = Work(problem.nbytes, tile.size * out.itemsize, 4 * taps * tile.size, 300 + 30 * taps)
    return offer("looping", launch, work, device)
