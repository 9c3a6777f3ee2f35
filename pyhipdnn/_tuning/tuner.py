"""Tunes problems one after another, and puts each into a table as soon as it is finished."""

import contextlib
import dataclasses
import datetime
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping

from pyhipdnn._accuracy.case import require_room
from pyhipdnn._core import checks
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.settings import log
from pyhipdnn._costs.ranking import Costs, known_costs
from pyhipdnn._costs.rows import FORMAT, Row, arch_of
from pyhipdnn._costs.tables import Table, table_at
from pyhipdnn._costs.versions import versions
from pyhipdnn._devices import Device
from pyhipdnn._planning.choice import survey
from pyhipdnn._planning.dispatch import forget_choices
from pyhipdnn._planning.explanations import in_call_order
from pyhipdnn._tuning.contest import Contest, Entrant, OutOfTime
from pyhipdnn._tuning.limits import Roof
from pyhipdnn._tuning.report import TuningReport, TuningResult
from pyhipdnn._tuning.timing import Buffers


class Tuner:
    def __init__(
        self,
        device: Device,
        table: str | os.PathLike[str] | None = None,
        budget: float | None = None,
        *,
        force: bool = False,
        must_save: bool = False,
    ) -> None:
        """Raises ValueError or OSError now if the table could not take the results later.

        Unless it `must_save`, the user's table keeps in memory what its file cannot take.
        """
        if budget not in (None, math.inf) and checks.real("budget", budget) < 0:
            raise ValueError(f"budget must not be negative, not {budget}")
        self._deadline = time.monotonic() + (math.inf if budget is None else budget)
        self._device, self._buffers = device, Buffers(device)
        self.table: Table = table_at(table)
        self.table.check()
        self._keep = self.table.save if must_save else self.table.keep
        self._keep([])
        # Both as they were at the start, so that "default" does not depend on the order of the problems.
        self._before, self._finished = (
            known_costs(device),
            Costs(device, [] if checks.flag("force", force) else [self.table.rows()]),
        )
        self._results: dict[Problem, TuningResult] = {}

    def tune_each(self, problems: Iterable[Problem]) -> Iterator[TuningResult]:
        """Passes over each problem that the rest of the budget is too short for."""
        try:
            for problem in problems:
                with contextlib.suppress(OutOfTime):
                    yield self.tune(problem)
        finally:
            self._buffers.release()

    def report(self, calls: Mapping[Problem, int]) -> TuningReport:
        traits, results = self._device.traits, []
        for problem, count in calls.items():
            result = self._results.get(problem, TuningResult(problem, "unfinished"))
            results.append(dataclasses.replace(result, calls=count, roof=Roof.of(problem, traits)))
        return TuningReport(traits.name, str(self.table.path), tuple(results), self._device.description)

    def tune(self, problem: Problem) -> TuningResult:
        try:
            with self._device.selected():
                result = self._tune(problem)
        except MemoryError as error:
            self._buffers.release()
            result = TuningResult(problem, "too large", str(error))
        log.info("tuning %s", result)
        self._results[problem] = result
        return result

    def _tune(self, problem: Problem) -> TuningResult:
        device, finished = self._device, self._finished
        if finished.rows_of(problem) and (row := finished.current_row(problem, survey(problem, device).candidates)):
            return TuningResult.of_row(problem, "known", row)
        if time.monotonic() >= self._deadline:
            raise OutOfTime
        self._require_room(problem)
        found = survey(problem, device, search=True)
        by_name = {str(candidate): candidate for candidate in found.candidates}
        costs = in_call_order(problem, self._before, found.candidates)
        entrants = [Entrant(by_name[str(cost.candidate)], cost) for cost in costs]
        default, chosen = Contest(problem, entrants, self._buffers, self._deadline).decide()
        if all(entrant.status == "declined" for entrant in entrants):
            reasons = found.declined | {entrant.candidate.engine: entrant.note for entrant in entrants}
            return TuningResult(
                problem, "unsupported", "; ".join(f"{name}: {reason}" for name, reason in reasons.items())
            )
        row = Row(
            table_format=FORMAT,
            problem=str(problem),
            device=device.traits.name,
            arch=arch_of(device.traits),
            versions=versions(found.candidates, device),
            date=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            default=str(default.candidate) if default else None,
            chosen=str(chosen.candidate) if chosen else None,
            measurements={str(entrant.candidate): entrant.measurement() for entrant in entrants},
            **problem.features()._asdict(),
        )
        self._keep([row])
        forget_choices()
        return TuningResult.of_row(problem, "tuned", row)

    def _require_room(self, problem: Problem) -> None:
        try:
            require_room(problem, self._device)
        except MemoryError:
            self._buffers.release()
            require_room(problem, self._device)
