"""Refuses a variant pack in which writing one array would change what a later read finds in another."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._neighbours import Footprint, neighbours
from pyhipdnn.graph._views import Buffer, Step

_REMEMBERED = 64
_MAX_WORK: Any = 100_000
"""For NumPy's search for a shared element. Views that it cannot tell apart in time count as overlapping."""


class Aliasing:
    def __init__(self, given: Sequence[Buffer], steps: Sequence[Step], workspace_size: int) -> None:
        self._given, self._steps, self._workspace_size = given, steps, workspace_size
        self._last_read = {view.buffer: index for index, step in enumerate(steps) for view in step.read.values()}
        self._written = {buffer: index for index, step in reversed(list(enumerate(steps))) for buffer in step.written}
        self._spans = [(index, *buffer.tensor.span) for index, buffer in enumerate(given) if buffer.tensor.size]
        self._footprints = [Footprint.of(given[i].tensor, i, given[i] in self._written) for i, _, _ in self._spans]
        self._passed: set[tuple[int, ...]] = set()

    def check(self, pointers: Sequence[int]) -> None:
        """The last pointer is the caller's workspace, or 0."""
        if (key := tuple(pointers)) in self._passed:
            return
        workspace = pointers[-1]
        for index, low, high in self._spans if workspace and self._workspace_size else ():
            if low - self._workspace_size < workspace - pointers[index] < high:
                raise ValueError(f"workspace overlaps {self._given[index].declared}")
        for one, other in neighbours(
            [each._replace(start=each.start + pointers[each.number]) for each in self._footprints]
        ):
            if one.number != other.number:
                self._check_pair(
                    *((one.number, other.number) if one.is_written else (other.number, one.number)), pointers
                )
        if len(self._passed) >= _REMEMBERED:
            self._passed.clear()
        self._passed.add(key)

    def _check_pair(self, output_index: int, other_index: int, pointers: Sequence[int]) -> None:
        output, other = self._given[output_index], self._given[other_index]
        distance, written = pointers[other_index] - pointers[output_index], self._written[output]
        if other not in self._written:
            read = self._last_read[other]
            if read < written or (read == written and not distance and self._steps[read].may_overwrite(other, output)):
                return
        if not _share_memory(output.tensor, other.tensor, distance):
            return
        if other in self._written:
            raise ValueError(f"the outputs {output.declared} and {other.declared} overlap")
        reader = self._steps[self._last_read[other]].nodes[0]
        raise ValueError(f"the output {output.declared} overlaps {other.declared}, which {reader} has yet to read")


def _share_memory(first: Tensor, second: Tensor, distance: int) -> bool:
    """Exact, so that slices of one array along its channels pass, although their ranges interleave."""
    try:
        return bool(np.shares_memory(_phantom(first, 0), _phantom(second, distance), max_work=_MAX_WORK))
    except np.exceptions.TooHardError:
        return True


def _phantom(tensor: Tensor, offset: int) -> NDArray[Any]:
    """An array at a made-up address. Nothing may read its elements."""
    layout = {"shape": tensor.shape, "strides": tensor.strides, "typestr": f"|V{tensor.itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (2**62 + offset, True)}))
