"""A network made ready for one set of input shapes."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyhipdnn._accuracy.data import limits_of
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._costs import known_costs
from pyhipdnn._devices import Device, Run, Stream
from pyhipdnn._planning.choice import Choice, best_of_shortlists, choose
from pyhipdnn._planning.explanations import explain_problem
from pyhipdnn._planning.prepared import policy
from pyhipdnn.graph._views import Buffer, View
from pyhipdnn.graph._workspace import Workspace
from pyhipdnn.onnx._translation import Program

Call = tuple[Run, list[int], int]
"""With the addresses of its operands and of its scratch."""
_ZERO, _WORKSPACE, _FIRST_CALLER = range(3)


@dataclass
class Uploaded:
    array: Any


class Weights:
    """The constants on the device. Plans share them, and each goes with the last plan that uses it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._uploaded = weakref.WeakValueDictionary[object, Uploaded]()

    def get(self, buffer: Buffer) -> Uploaded:
        assert buffer.content
        if not (found := self._uploaded.get(key := (buffer.content, tensor := buffer.tensor))):
            values = np.asarray(buffer.content()).transpose(tensor.order)
            with np.errstate(over="ignore"):
                stored = values.astype(numpy_dtype(tensor.dtype), "C")
            if tensor.itemsize == 2 and (overflows := np.isinf(stored) & np.isfinite(values)).any():
                # A mask of -1e9 must stay finite, or 0 times it would be NaN.
                stored[overflows] = np.sign(values[overflows]) * float(limits_of(tensor.dtype).max)
            found = self._uploaded[key] = Uploaded(self._device.upload(stored.reshape(-1).view(np.uint8)))
        return found


def cheapest(programs: Sequence[Program], device: Device) -> Program:
    """By the cost table. Under `benchmarking()` all their problems are measured first."""

    @functools.cache
    def seconds(problem: Problem) -> float:
        if policy.tuner:
            policy.tuner(problem, device, None)
        if len(programs) == 1:
            return 0.0
        if cost := best_of_shortlists(problem, known_costs(device), None):
            return cost.seconds
        return next((each.seconds for each in explain_problem(problem, device).candidates), math.inf)

    return min(programs, key=lambda program: sum(seconds(step.problem) for step in program.steps))


class NetworkPlan:
    """`device` must be current."""

    def __init__(self, program: Program, device: Device, weights: Weights) -> None:
        self.program, self._device, steps = program, device, program.steps
        chosen: dict[Problem, Choice] = {}
        for step in (step for step in steps if step.problem not in chosen):
            try:
                chosen[step.problem] = choose(step.problem, device)
            except NotSupportedError as error:
                raise NotSupportedError(f"{step.nodes[0]}: {error}") from None
        self.choices = [chosen[step.problem] for step in steps]
        self._temporaries = Workspace(steps, [choice.cost.candidate.workspace_size for choice in self.choices])
        self.workspace_size = self._temporaries.size
        buffers = {view.buffer for step in steps for view in step.views.values()}
        self.constants = {buffer: weights.get(buffer) for buffer in buffers if buffer.content}
        callers = {buffer: n for n, buffer in enumerate([*program.inputs.values(), *program.outputs], _FIRST_CALLER)}
        self._places = [
            [self._place(step.views.get(name), callers) for name in (*step.problem.INPUTS, *step.problem.OUTPUTS)]
            for step in steps
        ]
        readers = [n for n, step in enumerate(steps) if any(view.buffer.is_given for view in step.read.values())]
        self._first = max(readers, default=-1) + 1
        self._last = max(next((n for n, step in enumerate(steps) if step.written[0].is_given), 0), self._first)
        """The steps from `_first` up to `_last` touch none of the caller's arrays."""
        self._workspace = -1
        self._body: Callable[[Stream], None] | None = None

    def _place(self, view: View | None, callers: dict[Buffer, int]) -> tuple[int, int]:
        """Which of a call's base addresses it counts from, and its offset."""
        if not view:
            return _ZERO, 0
        if view.buffer.content:
            return _ZERO, self._device.address(self.constants[view.buffer].array) + view.offset
        if view.buffer in callers:
            return callers[view.buffer], view.offset
        return _WORKSPACE, self._temporaries.offsets[view.buffer] + view.offset

    def calls(self, pointers: Sequence[int], workspace: int, part: slice = slice(None)) -> list[Call]:
        """`pointers` has the addresses of the inputs and then of the outputs."""
        bases, scratch = (0, workspace, *pointers), self._temporaries.scratch_offsets
        return [
            (choice.run, [bases[base] + offset for base, offset in places], workspace + own)
            for places, choice, own in zip(self._places[part], self.choices[part], scratch[part], strict=True)
        ]

    def replay(self, pointers: Sequence[int], workspace: int, stream: Stream) -> None:
        """The first call in a workspace runs step by step, which warms the libraries. The second records."""
        if workspace != self._workspace:
            self._workspace, self._body = workspace, None
            run_calls(self.calls(pointers, workspace), stream)
            return
        if not self._body:
            calls = self.calls(pointers, workspace, slice(self._first, self._last))
            self._body = self._device.recorded(functools.partial(run_calls, calls))
        run_calls(self.calls(pointers, workspace, slice(self._first)), stream)
        self._body(stream)
        run_calls(self.calls(pointers, workspace, slice(self._last, None)), stream)


def run_calls(calls: Sequence[Call], stream: Stream) -> None:
    for run, addresses, scratch in calls:
        run(addresses, scratch, stream)
