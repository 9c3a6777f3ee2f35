"""Candidates for the norms. Views that the kernels cannot take go through dense copies."""

from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.lines import Lines, channel_lines
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._ops.norm.problem import AxisNorm, ChannelNorm, Norm
from pyhipdnn._ops.norm.steps import LARGE, StatisticSets, Steps


def specialised(problem: Norm, device: Device) -> list[Candidate]:
    if not problem.x.size:
        flat = {name: range(len(problem.parameter_shape)) for name in problem.OUTPUTS[1:3]}
        return on_dense_operands(problem, flat, lambda *arguments: [Steps(*arguments).of_nothing()], device)
    order = problem.first.order
    if isinstance(problem, ChannelNorm):
        order = (0, *(axis for axis in order if axis)) if problem.by_image else order
        return on_dense_operands(problem, dict.fromkeys(LARGE, order), _over_channels, device)
    assert isinstance(problem, AxisNorm)
    along = [axis for axis in order if axis in problem.axis]
    places = [place for place, axis in enumerate(a for a in order if problem.x.shape[a] > 1) if axis in along]
    if places and places[-1] - places[0] >= len(places):  # a statistic's axes must be neighbours in memory
        order = (*(axis for axis in order if axis not in along), *along)
    of_parameters = dict.fromkeys(("weight", "bias", "dweight", "dbias"), tuple(map(problem.axis.index, along)))
    return on_dense_operands(problem, dict.fromkeys(LARGE, order) | of_parameters, _over_axes, device)


def _over_channels(problem: ChannelNorm, device: Device) -> list[Candidate]:
    found, groups = [], problem.group_count
    for way in channel_lines(problem.x, problem.channel_axis, by_image=problem.by_image):
        steps = Steps(problem, device)
        sweep = steps.sweep(way.lines)
        sets = way.sets(sweep.parts, groups, by_image=problem.by_image)
        statistics = StatisticSets(sets, way.repeats * way.channels // groups, problem.values_in_statistic)
        steps.in_parts(sweep, statistics, way.repeats, way.sets(sweep.parts, way.channels, by_image=False))
        found.append(steps.finish(sweep.name))
    return found


def _over_axes(problem: AxisNorm, device: Device) -> list[Candidate]:
    lines, found = Lines.along(problem.x, problem.axis), []
    for in_one_launch in (True, False):
        steps = Steps(problem, device)
        sweep = steps.sweep(lines)
        if in_one_launch and sweep.can_be_whole:
            steps.whole(sweep.whole())
        elif not in_one_launch and sweep.parts > 1:
            steps.in_parts(sweep, StatisticSets(sweep.sets(), 1, lines.extent))
        else:
            continue
        if problem.is_backward:
            steps.across(lines)
        found.append(steps.finish(sweep.name + "-parts" * (not in_one_launch)))
    return found
