"""Lets a step write straight into its part of a concatenation, which spares the copy."""

from collections import defaultdict

from pyhipdnn._engines.planes import with_all_channels
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn._ops.resize.problem import Resize
from pyhipdnn.graph._views import Buffer, Step, View

CONCATENATE = "concatenate"
"""The purpose of such a copy."""


def write_into_concatenations(steps: list[Step]) -> list[Step]:
    users, uses = defaultdict[Buffer, list[Step]](list), defaultdict[Buffer, set[View]](set)
    for step in steps:
        for view in step.views.values():
            uses[view.buffer].add(view)
            users[view.buffer] += [step] * (step.purpose != CONCATENATE)
    joined = {step.views["out"].buffer for step in steps if step.purpose == CONCATENATE}

    moves: dict[View, View] = {}
    kept = []
    for step in steps:
        source, part = next(iter(step.read.values())), step.views["out"]
        may_move = step.purpose == CONCATENATE and source.buffer.is_temporary and source.buffer not in joined
        if may_move and source not in moves and source.is_all and uses[source.buffer] == {source}:
            # Most kernels are slower on a part with gaps than on a dense array and a copy of that.
            may_have_gaps = all(_takes_gaps(user, source, part) for user in users[source.buffer])
            if part.tensor == source.tensor or (part.dtype == source.dtype and may_have_gaps):
                moves[source] = part
                continue
        kept.append(step)
    return [moved(step, moves) for step in kept]


def _takes_gaps(step: Step, source: View, part: View) -> bool:
    if isinstance(step.problem, Resize):
        axes = step.problem.channel_axis, step.problem.spatial_axes
        return step.views["out"] == source and with_all_channels(part.tensor, *axes) != part.tensor
    return isinstance(step.problem, Pointwise)


def moved(step: Step, moves: dict[View, View]) -> Step:
    views = {name: moves[view] for name, view in step.views.items() if view in moves}
    return step.changed(views) if views else step
