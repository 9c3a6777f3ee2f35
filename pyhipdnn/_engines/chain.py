"""Several candidates run in a row as one, with their temporaries in one workspace."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Run, Stream
from pyhipdnn._engines.base import Candidate

WORKSPACE_ALIGNMENT = 256
_WORKSPACE, _NULL = -2, -1


class Slot(NamedTuple):
    """An address that is known only at run time: a pointer argument, or the workspace, plus some bytes."""

    base: int
    offset: int = 0

    def shifted(self, nbytes: int) -> "Slot":
        return Slot(self.base, self.offset + nbytes)


class Placed(NamedTuple):
    tensor: Tensor
    slot: Slot

    def window(self, shape: Sequence[int], corner: Sequence[int]) -> "Placed":
        """The part that has `shape` and starts at the index `corner`."""
        offset = sum(start * stride for start, stride in zip(corner, self.tensor.strides, strict=True))
        return self._view(tuple(shape), self.tensor.strides, offset)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "Placed":
        shape, strides = list(self.tensor.shape), list(self.tensor.strides)
        shape[axis], strides[axis] = count, step * strides[axis]
        return self._view(tuple(shape), tuple(strides), start * self.tensor.strides[axis])

    def _view(self, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> "Placed":
        part = Tensor(self.tensor.dtype, shape, strides, math.gcd(offset, self.tensor.alignment))
        return Placed(part, self.slot.shifted(offset))


def placed_operands(problem: Problem) -> dict[str, Placed]:
    """Those that are given."""
    pairs = zip(operand_slots(problem).items(), problem.operands, strict=True)
    return {name: Placed(tensor, slot) for (name, slot), tensor in pairs if tensor}


def operand_slots(problem: Problem) -> dict[str, Slot]:
    return {name: Slot(index) for index, name in enumerate((*problem.INPUTS, *problem.OUTPUTS))}


def padded(nbytes: int) -> int:
    return -(-nbytes // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT


def _on_arguments_alone(step: Run, slots: list[Slot]) -> Run | None:
    """A quicker way into a step, if its operands are just some of the chain's own."""
    if len(slots) < 2 or any(base < 0 or offset for base, offset in slots):
        return None
    pick = operator.itemgetter(*(base for base, _ in slots))
    return lambda pointers, workspace, stream: step(pick(pointers), workspace, stream)


class Chain:
    def __init__(self) -> None:
        self._steps: list[tuple[Candidate, list[Slot]]] = []
        self._reserved = self._in_use = 0

    def temporary(self, tensor: Tensor) -> Slot:
        """Room for a dense tensor."""
        slot = Slot(_WORKSPACE, self._in_use)
        self._in_use += padded(tensor.nbytes)
        self._reserved = max(self._reserved, self._in_use)
        return slot

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Later steps may reuse the temporaries that are made within it."""
        in_use = self._in_use
        yield
        self._in_use = in_use

    def place(self, tensor: Tensor) -> Placed:
        return Placed(tensor, self.temporary(tensor))

    def add(self, candidate: Candidate, *operands: Slot | None) -> None:
        """Run `candidate` next, on one slot (or None) for each operand of its problem."""
        self._steps.append((candidate, [Slot(_NULL) if slot is None else slot for slot in operands]))

    def finish(self, engine: str, name: str, **overrides: Any) -> Candidate:
        parts, reserved = [candidate for candidate, _ in self._steps], self._reserved

        def prepare() -> Run:
            steps = [(candidate.prepare(), slots) for candidate, slots in self._steps]
            if len(steps) == 1 and not reserved and (direct := _on_arguments_alone(*steps[0])):
                return direct

            def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
                bases = (*pointers, workspace, 0)
                for step, slots in steps:
                    step([bases[base] + offset for base, offset in slots], workspace + reserved, stream)

            return run

        summed: dict[str, Any] = {
            "estimate": sum(part.estimate for part in parts),
            "workspace_size": reserved + max((part.workspace_size for part in parts), default=0),
            "kernels": tuple(kernel for part in parts for kernel in part.kernels),
            "deterministic": all(part.deterministic for part in parts),
            "departures": tuple(departure for part in parts for departure in part.departures),
            "extra_roundings": sum(part.extra_roundings for part in parts),
            "rounds_partial_sums": any(part.rounds_partial_sums for part in parts),
            "transforms": any(part.transforms for part in parts),
            "spreads_nan": any(part.spreads_nan for part in parts),
            "last_resort": any(part.last_resort for part in parts),
        }
        return Candidate(engine=engine, name=name, prepare=prepare, **summed | overrides)
