"""Shares the parts of one workspace among temporaries that are never needed at the same time."""

import bisect
import itertools
from collections.abc import Sequence

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.chain import padded
from pyhipdnn.graph._views import Buffer, Step


def last_reads(steps: Sequence[Step]) -> dict[Buffer, int]:
    return {view.buffer: index for index, step in enumerate(steps) for view in step.read.values()}


class Workspace:
    """Made in one pass. A result replaces an input that its step reads last, where the problem allows that.

    Otherwise it takes the smallest free part that is large enough, or else enlarges the largest free one.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        last_read = last_reads(steps)
        sizes: list[int] = []
        parts: dict[Buffer, int] = {}
        free: list[tuple[int, int]] = []  # (size, part), sorted
        for index, step in enumerate(steps):
            read = dict.fromkeys(view.buffer for view in step.read.values())
            dying = [buffer for buffer in read if buffer.is_temporary and last_read[buffer] == index]
            if (result := step.written.buffer).is_temporary:
                needed = padded(result.tensor.nbytes)
                if replaced := next(filter(step.may_overwrite, dying), None):
                    dying.remove(replaced)
                    part = parts[replaced]
                elif free:
                    _, part = free.pop(min(bisect.bisect_left(free, (needed, 0)), len(free) - 1))
                else:
                    part = len(sizes)
                    sizes.append(0)
                parts[result], sizes[part] = part, max(sizes[part], needed)
            for buffer in dying:
                bisect.insort(free, (sizes[parts[buffer]], parts[buffer]))
        starts = [0, *itertools.accumulate(sizes)]
        self.size = starts[-1]
        self.offsets = {buffer: starts[part] for buffer, part in parts.items()}

    @property
    def as_tensor(self) -> Tensor:
        return Tensor.dense("float32", (self.size // 4,))
