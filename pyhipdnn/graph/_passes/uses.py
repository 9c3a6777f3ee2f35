"""Who reads each result."""

from collections import Counter
from collections.abc import Callable

from pyhipdnn.graph._node import Node
from pyhipdnn.graph._views import Buffer, Step, View


def without_unused(steps: list[Step]) -> list[Step]:
    needed, kept = set[Buffer](), []
    for step in reversed(steps):
        if any(buffer.is_given or buffer in needed for buffer in step.written):
            needed.update(view.buffer for view in step.read.values())
            kept.append(step)
    return kept[::-1]


def merge_pairs(steps: list[Step], merge: Callable[[Step, Step], Step | None]) -> list[Step]:
    """Offers `merge` each step with an earlier one whose whole result only it reads.

    What comes back takes the later one's place, where the inputs of both are ready, and may be merged again.
    """
    readers = Counter(buffer for step in steps for buffer in {view.buffer for view in step.read.values()})
    result: list[Step | None] = []
    places: dict[View, int] = {}
    for step in steps:
        for link in dict.fromkeys(step.read.values()):
            is_private = link in places and readers[link.buffer] == 1
            if is_private and all(view == link for view in step.read.values() if view.buffer is link.buffer):
                earlier = result[places[link]]
                if earlier and (merged := merge(earlier, step)):
                    result[places[link]], step = None, merged._replace(nodes=_joined(earlier, step))
        if (out := step.views["out"]).is_all and out.buffer.is_temporary and len(step.written) == 1:
            places[out] = len(result)
        result.append(step)
    return [step for step in result if step]


def _joined(earlier: Step, later: Step) -> tuple[Node, ...]:
    return (*earlier.nodes, *(node for node in later.nodes if node not in earlier.nodes))
