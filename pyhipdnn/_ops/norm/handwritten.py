"""Candidates for the norms. Views that the kernels cannot take go through dense copies."""

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.lines import Lines, channel_lines, with_neighbouring
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._engines.sweeps import lookup
from pyhipdnn._ops.norm.problem import AxisNorm, ChannelNorm, Norm
from pyhipdnn._ops.norm.steps import LARGE, Steps

_WIDE_ROW = 32768
"""Rows of a large array are folded to this width. A GPU's groups then go through it together, from front to back,
which suits its memory better than a part for each.
"""


def specialised(problem: Norm, device: Device) -> list[Candidate]:
    if not problem.x.size:
        flat = {name: range(getattr(problem, name).rank) for name in problem.OUTPUTS[1:3]}
        return on_dense_operands(problem, flat, lambda *arguments: [Steps(*arguments).of_nothing()], device)
    order = problem.first.order
    if isinstance(problem, ChannelNorm):
        order = (0, *(axis for axis in order if axis)) if problem.by_image else order
        return on_dense_operands(problem, dict.fromkeys(LARGE, order), _over_channels, device)
    assert isinstance(problem, AxisNorm)
    order = with_neighbouring(problem.first, problem.axis)
    along = tuple(problem.axis.index(axis) for axis in order if axis in problem.axis)
    of_parameters = dict.fromkeys(("weight", "bias", "dweight", "dbias"), along)
    return on_dense_operands(
        problem, dict.fromkeys((*LARGE, "mean", "inv_std"), order) | of_parameters, _over_axes, device
    )


def _over_channels(problem: ChannelNorm, device: Device) -> list[Candidate]:
    found = []
    wide = _WIDE_ROW * (device.traits.is_gpu and problem.x.nbytes > device.traits.cache_bytes // 2)
    for way in channel_lines(problem.x, problem.channel_axis, by_image=problem.by_image, wide=wide):
        steps = Steps(problem, device)
        found.append(steps.over_channels(way))
        is_one_line = way.lines.extent == problem.values_in_statistic
        if is_one_line and _suits_whole_lines(problem) and (whole := steps.sweeper(way.lines).whole()):
            found.append(Steps(problem, device).whole(whole, lookup(way.repeats, way.channels)))
    return found


def _suits_whole_lines(problem: ChannelNorm) -> bool:
    """A group then writes its channel's small results itself. Those of a gradient by image need further sums."""
    if problem.is_backward and (problem.by_image or not problem.options["training"]):
        return False
    usual = Tensor.dense(problem.x.compute_dtype, problem.parameter_shape)
    return all(tensor == usual for tensor in problem.outputs[1:3])


def _over_axes(problem: AxisNorm, device: Device) -> list[Candidate]:
    steps = Steps(problem, device)
    sweeper = steps.sweeper(Lines.along(problem.x, problem.axis))
    found = [steps.whole(whole, lookup(1, 1))] if (whole := sweeper.whole()) else []
    if not whole or (not whole.course.is_held and sweeper.summing().parts > 1):
        found.append(Steps(problem, device).over_axes(sweeper))
    return found
