"""The library's pooling, on dense planes. A gradient of maxima runs forward first, for y or the library's own indices.

Each vendor's `steps` adds its calls to the stage.
"""

import functools

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Packed, Vendor
from pyhipdnn._engines.vendor.staging import Stage, staged
from pyhipdnn._ops.pool.plain import PlainPooling
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.windows import Windows


def candidates(vendor: Vendor, problem: Pooling) -> list[Candidate]:
    for windows in problem.windows:
        if not windows.is_plain:
            raise vendor.refuse("pooling with dilation or with windows of several sizes")
        room = windows.extent + 2 * windows.before - windows.span
        if room < 0 or windows.number != room // windows.advance + 1 or windows.overhang > windows.after:
            raise vendor.refuse("pooling with unequal padding, or with a window beyond the padding")
    if getattr(problem, "indices", None):
        raise vendor.refuse("pooling with our int64 indices")
    is_last = problem.part(vendor.name).TAKES_CHANNELS_LAST and problem.image.order[-1] == problem.channel_axis
    return staged(vendor, problem, functools.partial(_build, problem, is_last))


def _build(problem: Pooling, is_last: bool, stage: Stage) -> Candidate:
    axis, spatial = problem.channel_axis, problem.spatial_axes
    order = (0, *spatial, axis) if is_last else (0, axis, *spatial)
    windows = (Windows(), *problem.windows) if len(spatial) == 1 else problem.windows  # one axis becomes two
    dtype, outer = problem.first.dtype, (problem.first.shape[0], problem.first.shape[axis])
    plain = PlainPooling(
        problem,
        Tensor.dense(dtype, problem.image.shape, order),
        Tensor.dense(dtype, problem.pooled.shape, order),
        Packed(dtype, (*outer, *(w.extent for w in windows)), is_last),
        Packed(dtype, (*outer, *(w.number for w in windows)), is_last),
        windows,
    )
    stage.vendor.require_small_steps(plain.packed_image, [w.before for w in windows], [w.advance for w in windows])
    result = stage.output(plain.image if problem.is_backward else plain.pooled)
    problem.part(stage.vendor.name).steps(stage, plain, result)
    stage.deliver(result)
    return stage.finish("last" if is_last else "first")
