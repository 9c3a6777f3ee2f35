"""Keeps a concatenation inside the next one if that only adds a part, as in a DenseNet. No part is copied twice."""

from collections import defaultdict

from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn.graph._passes.concatenation import CONCATENATE, moved
from pyhipdnn.graph._views import Buffer, Step, View


def share_prefixes(steps: list[Step]) -> list[Step]:
    copies, readers = defaultdict[Buffer, list[Step]](list), defaultdict[Buffer, list[Step]](list)
    for step in steps:
        if step.purpose == CONCATENATE:
            copies[step.written[0]].append(step)
        for view in step.read.values():
            readers[view.buffer].append(step)
    by_parts = {_parts(own): buffer for buffer, own in copies.items()}

    homes: dict[Buffer, Buffer] = {}
    moves: dict[View, View] = {}
    for longer, own in reversed(copies.items()):
        home = homes.get(longer, longer)
        if (shorter := by_parts.get(_parts(own[:-1]))) and shorter not in homes:
            whole, start = shorter.view(), home.view().cropped([0] * home.tensor.rank, shorter.tensor.shape)
            if whole.dtype == start.dtype and all(_can_read(step, whole, start) for step in readers[shorter]):
                homes[shorter], moves[whole] = home, start
                moves |= {a.views["out"]: b.views["out"] for a, b in zip(copies[shorter], copies[home], strict=False)}

    filled, kept = set[View](), []
    for step in (moved(step, moves) for step in steps):
        if step.purpose != CONCATENATE or step.views["out"] not in filled:
            filled.add(step.views["out"])
            kept.append(step)
    return kept


def _parts(copies: list[Step]) -> tuple[object, ...]:
    """What each copy reads, and the axes along which its part is shorter than the whole."""
    return tuple(
        (
            *step.read.values(),
            *(n < whole for n, whole in zip(step.problem.out.shape, step.written[0].tensor.shape, strict=True)),
        )
        for step in copies
    )


def _can_read(step: Step, whole: View, start: View) -> bool:
    """As quickly, in its new place."""
    takes_gaps = isinstance(step.problem, Pointwise) or (
        isinstance(step.problem, BatchNorm) and start.tensor.order[-1] == step.problem.channel_axis
    )
    reads_whole = all(view == whole for view in step.read.values() if view.buffer is whole.buffer)
    return reads_whole and (start.tensor == whole.tensor or takes_gaps)
