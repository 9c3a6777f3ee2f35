"""The library's LRN, which takes packed NCHW only. Backward runs forward first, for y and the scale.

Each vendor's `steps` are forward on (x, y, scale), and for a gradient also backward on (x, y, scale, dy, dx).
"""

import functools

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Placed
from pyhipdnn._engines.vendor.base import MAX_BATCH, Packed, Vendor, around_axis
from pyhipdnn._engines.vendor.staging import Stage, staged
from pyhipdnn._ops.lrn.problem import LRNProblem

_SLAB = MAX_BATCH // 16 * 16
"""Images in one call, so that the next call's are aligned too."""


def candidates(vendor: Vendor, problem: LRNProblem) -> list[Candidate]:
    x, axis = problem.x, problem.channel_axis
    if problem.reach[0] > problem.reach[1]:
        raise vendor.refuse("even window that leans towards lower channels")
    if (
        not problem.is_backward
        and problem.scale
        and not (problem.part(vendor.name).KEEPS_SCALE and x.dtype == "float32")
    ):
        raise vendor.refuse(f"LRN on {x.dtype} that returns the scale in {x.compute_dtype}")
    others = [other for other in x.order if other != axis]
    if problem.mode == "within":
        layouts = {"planes": Tensor.dense(x.dtype, x.shape, (0, axis, *problem.window_axes))}
    else:
        # Any dense tensor is NCHW round its channel axis, but with channels last each plane is a single element.
        layouts = {"planes": Tensor.dense(x.dtype, x.shape, (others[0], axis, *others[1:]))}
        if x.like() != layouts["planes"]:
            layouts["unmoved"] = x.like()
    builds = (functools.partial(_build, problem, name, wanted) for name, wanted in layouts.items())
    return [candidate for build in builds for candidate in staged(vendor, problem, build)]


def _build(problem: LRNProblem, name: str, wanted: Tensor, stage: Stage) -> Candidate:
    vendor, forward = stage.vendor, not problem.is_backward
    if problem.mode == "within":
        images, *image = (wanted.shape[axis] for axis in (0, problem.channel_axis, *problem.window_axes))
    else:
        images, *image = (*around_axis(wanted, problem.channel_axis), 1)
    x, result, scale = stage.input("x", wanted), stage.output(wanted), None
    if forward and problem.scale:
        scale = stage.output(wanted, "scale")
    elif not forward and problem.part(vendor.name).KEEPS_SCALE:
        scale = stage.temporary(wanted.like(dtype="float32"))
    operands = [x, result, scale] if forward else [x, stage.temporary(wanted), scale, stage.input("dy", wanted), result]

    def slab(placed: Placed | None, first: int) -> Placed | None:
        return placed and placed._replace(slot=placed.slot.shifted(first * (placed.tensor.nbytes // images)))

    for first in range(0, images, _SLAB):
        for step in problem.part(vendor.name).steps(
            vendor, problem, Packed(wanted.dtype, (min(_SLAB, images - first), *image))
        ):
            stage.add(step, *(slab(placed, first) for placed in operands))
    stage.deliver(result)
    if forward and scale:
        stage.deliver(scale, "scale")
    departures = ["a running sum cancels, and misplaces NaN and Inf"] if problem.mode == "across" else []
    if not forward and problem.scale:
        departures.append("it works from x, and ignores the given scale")
    return stage.finish(name, tuple(departures))
