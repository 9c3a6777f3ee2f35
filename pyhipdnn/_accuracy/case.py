"""One problem with its data and expected values, against which any number of candidates is checked."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._accuracy.base import Allowance, Effort, accuracy_of
from pyhipdnn._accuracy.data import Data, block
from pyhipdnn._accuracy.expectations import QUICK, EveryElement, SomeElements, Verdict, is_sampled
from pyhipdnn._accuracy.guarded_arrays import HUGE_POISON, NAN_POISON, GuardedArray, buffer_bytes
from pyhipdnn._accuracy.patterns import pattern
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor
from pyhipdnn._devices import Device, cpu
from pyhipdnn._engines import Candidate

_HOST_BYTES_PER_ELEMENT = 48
"""An expected value and its bound in float64, and the copies of the operands."""


class Misconduct(Exception):
    """Something that a run did wrong."""


class Subject(NamedTuple):
    """What is checked, and what it claims."""

    engine: str
    name: str
    call: Callable[[str | None], None]
    """Writes the case's outputs. Given an input's name, it reads that input from `out`."""
    deterministic: bool
    allowance: Allowance = Allowance()
    departures: tuple[str, ...] = ()
    workspace: GuardedArray | None = None
    in_place: Sequence[str] = ()


def room_needed(problem: Problem, device: Device, effort: Effort = QUICK) -> dict[Device, int]:
    """The bytes that a case takes, workspaces apart: each operand, a copy of it, and temporaries."""
    largest = max(problem.first.size, problem.out.size)
    needed = {cpu(): 1 if is_sampled(problem, effort) else _HOST_BYTES_PER_ELEMENT * largest + 1}
    sizes = [buffer_bytes(tensor) for tensor in problem.operands if tensor]
    return needed | {device: needed.get(device, 0) + 2 * sum(sizes) + 2 * max(sizes)}


def require_room(problem: Problem, device: Device, effort: Effort = QUICK) -> None:
    """Raises MemoryError, before anything is allocated, if a case of this problem would not fit."""
    for place, needed in room_needed(problem, device, effort).items():
        if needed > (free := place.free_bytes()):
            raise MemoryError(f"checking {problem} takes {needed / 1e9:.3g} GB, but {place} has {free / 1e9:.3g} GB")


class Case:
    """Sampled cases take only ordinary data. `effort` decides from which size on a case is sampled."""

    def __init__(
        self,
        problem: Problem,
        device: Device,
        seed: int = 0,
        *,
        data: Data = "ordinary",
        effort: Effort = QUICK,
        bound_factor: float = 1.0,
    ) -> None:
        self.problem, self.device, self._data, self._bound_factor = problem, device, data, bound_factor
        rng = np.random.default_rng(seed)
        with device.selected():
            self.inputs = self._operands(problem.INPUTS)
            self.outputs = self._operands(problem.OUTPUTS)
            self.updated = {name: self.inputs[name] for name in problem.updated}
            self.results = self.outputs | self.updated
            for name, operand in self.inputs.items():
                operand.tile(block(problem, name, data, rng))
            accuracy_of(problem).derive_inputs(self.inputs)
            self._expected = (
                SomeElements(problem, self.inputs, effort, rng)
                if is_sampled(problem, effort)
                else EveryElement(problem, self.inputs)
            )
            self._originals = {name: operand.snapshot() for name, operand in self.inputs.items()}

    def _operands(self, names: tuple[str, ...]) -> dict[str, GuardedArray]:
        return {name: GuardedArray(tensor, self.device) for name in names if (tensor := getattr(self.problem, name))}

    def download_inputs(self) -> list[Any]:
        """As `problem.apply` takes them."""
        return [self.inputs[name].download() if name in self.inputs else None for name in self.problem.INPUTS]

    def check(self, candidate: Candidate) -> Result:
        """Raises Declined or MemoryError if the candidate cannot run, which does not make it wrong."""
        with self.device.selected():
            run = candidate.prepare()
            workspace = GuardedArray(Tensor.dense("float16", [-(-candidate.workspace_size // 2)]), self.device)

        def call(replaced: str | None) -> None:
            operands = self.inputs | self.outputs | ({replaced: self.outputs["out"]} if replaced else {})
            names = (*self.problem.INPUTS, *self.problem.OUTPUTS)
            run([operands[n].address if n in operands else 0 for n in names], workspace.address, self.device.stream())

        subject = Subject(
            candidate.engine,
            candidate.name,
            call,
            deterministic=candidate.deterministic,
            allowance=Allowance.of(candidate),
            departures=(
                *candidate.departures,
                *["a transform spreads error and NaN"] * candidate.transforms,
                *["NaN and Inf spread beyond their window"] * candidate.spreads_nan,
            ),
            workspace=workspace,
            in_place=[name for name in self.problem.IN_PLACE if getattr(self.problem, name) == self.problem.out],
        )
        return self.examine(subject)

    def examine(self, subject: Subject) -> Result:
        found: dict[str, Any] = {"status": "passed"}
        with self.device.selected():
            try:
                self._examine(subject, found)
            except Misconduct as fault:
                found |= {"status": "failed", "message": str(fault)}
            finally:
                # Even after a fault, so that the next candidate gets the same inputs.
                changed = [name for name, operand in self.inputs.items() if operand.restore(self._originals[name])]
        if changed := [name for name in changed if name not in self.updated]:
            found |= {"status": "failed", "message": f"it changed its input {' and '.join(changed)}"}
        return Result(problem=self.problem, engine=subject.engine, candidate=subject.name, data=self._data, **found)

    def _examine(self, subject: Subject, found: dict[str, Any]) -> None:
        """Runs twice with different poison, since one of them could happen to be what a faulty kernel writes."""
        self._run(subject, NAN_POISON)
        self._judge(subject, found)
        first = {name: operand.bits() for name, operand in self.results.items()}
        self._require_intact_guards(subject)

        for replaced in (None, *subject.in_place):
            seconds = self._run(subject, HUGE_POISON, replaced)
            found.setdefault("seconds", seconds)
            if differing := [name for name, operand in self.results.items() if operand.differs_from(first[name])]:
                occasion = f"with out in place of {replaced}" if replaced else "in a second run"
                try:
                    self._judge(subject, found)
                except Misconduct as fault:
                    raise Misconduct(f"{occasion}, {fault}") from None
                if subject.deterministic and not replaced:
                    raise Misconduct(f"it should be deterministic, but {differing[0]} has other bits {occasion}")
            self._require_intact_guards(subject)

    def _written(self, subject: Subject) -> dict[str, GuardedArray]:
        return self.outputs | ({"the workspace": subject.workspace} if subject.workspace else {})

    def _run(self, subject: Subject, poison: int, replaced: str | None = None) -> float:
        for operand in self._written(subject).values():
            operand.poison(poison)
        for name, operand in self.updated.items():
            operand.restore(self._originals[name])
        if replaced:
            self.outputs["out"].copy_from(self.inputs[replaced])
        self.device.synchronize()
        start = time.perf_counter()
        subject.call(replaced)
        self.device.synchronize()
        return time.perf_counter() - start

    def _require_intact_guards(self, subject: Subject) -> None:
        for name, operand in (self._written(subject) | self.updated).items():
            if place := operand.find_stray_write():
                raise Misconduct(f"it wrote outside {name}: {place}")

    def _judge(self, subject: Subject, found: dict[str, Any]) -> None:
        """Compares the outputs with what is expected, and notes the worst element in `found`."""
        compared = 0
        for which, (name, output) in enumerate(self.results.items()):
            if not output.tensor.size:
                continue
            worst, index, count, _ = finding = self._expected.judge(
                which, output, subject.allowance, self._bound_factor
            )
            found["compared"] = compared = compared + count
            if worst.share >= found.get("error", 0):
                found |= {"error": worst.share, "ulps": worst.ulps, "index": index}
            if worst.share > 1 and subject.departures and self._data != "ordinary":
                declared = "; ".join(subject.departures)
                found |= {"status": "departed", "message": f"declared: {declared}\n{self._describe(name, finding)}"}
            elif worst.share > 1:
                raise Misconduct(self._describe(name, finding))
            holds_numbers = output.tensor.dtype in FLOAT_DTYPES and not accuracy_of(self.problem).HAS_UNDEFINED_RESULTS
            if isinstance(self._expected, SomeElements) and holds_numbers:
                where = output.find_not_finite(infinity_too=self._expected.stays_finite(which, subject.allowance))
                if where is not None:
                    found |= {"error": math.inf, "ulps": math.inf, "index": where}
                    raise Misconduct(f"{name}{list(where)} is not finite{_poison_note(output, where)}")

    def _describe(self, name: str, finding: Verdict) -> str:
        (worst, index, compared, wrong), output = finding, self.results[name]
        distance = (
            f": {worst.ulps:.3g} ulps off, {worst.share:.3g} times the bound" if math.isfinite(worst.ulps) else ""
        )
        where = pattern(wrong, output.tensor, accuracy_of(self.problem).channel_axis() if name == "out" else None)
        return (
            f"{name}{list(index)} is {worst.got!r}{_poison_note(output, index)}, expected {worst.expected!r}"
            f"{distance}; {len(wrong)} of {compared} elements are wrong{where and f', and {where}'}"
        )

    def evidence(self, allowance: Allowance) -> dict[str, Any]:
        """Host arrays of the inputs, and of the last run's results with what they should have been."""
        arrays = {name: operand.download() for name, operand in self.inputs.items()}
        for which, (name, output) in enumerate(self.outputs.items()):
            arrays[name] = output.download()
            if output.tensor.size:
                found = self._expected.evidence(which, output, allowance)
                found["bound"] = self._bound_factor * found["bound"]
                arrays |= {f"{name}_{kind}": array for kind, array in found.items()}
        return arrays


def _poison_note(output: GuardedArray, index: tuple[int, ...]) -> str:
    return " (still the poison, so never written)" if output.holds_poison(index) else ""
