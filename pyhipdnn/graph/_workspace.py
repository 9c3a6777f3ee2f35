"""Shares the parts of one workspace among temporaries that are never needed at the same time."""

import bisect
import itertools
from collections.abc import Sequence

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.chain import padded
from pyhipdnn.graph._views import Buffer, Step


class Workspace:
    """Made in one pass. A result replaces an input that its step reads last, where the problem allows that.

    Otherwise it takes the smallest free part that is large enough, or else enlarges the largest free one.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        last_use = {view.buffer: index for index, step in enumerate(steps) for view in step.views.values()}
        sizes: list[int] = []
        parts: dict[Buffer, int] = {}
        free: list[tuple[int, int]] = []  # (size, part), sorted
        for index, step in enumerate(steps):
            used = dict.fromkeys(view.buffer for view in step.views.values() if view.buffer.is_temporary)
            dying = [buffer for buffer in used if last_use[buffer] == index]
            for result in [buffer for buffer in used if buffer not in parts]:  # or an empty one that no step wrote
                needed, read = padded(result.tensor.nbytes), [b for b in dying if b not in step.written and b in parts]
                if replaced := next((buffer for buffer in read if step.may_overwrite(buffer, result)), None):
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
