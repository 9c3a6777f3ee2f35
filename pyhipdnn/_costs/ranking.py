"""Puts candidates in order: by their measurements where these hold, and else by the cost model."""

import dataclasses
import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._costs.model import Model
from pyhipdnn._costs.rows import Row, arch_of, engine_of
from pyhipdnn._costs.tables import layers
from pyhipdnn._costs.versions import dependencies, versions
from pyhipdnn._devices import Device
from pyhipdnn._engines import Candidate


class Cost(NamedTuple):
    candidate: Candidate
    seconds: float
    source: str
    """"measured" or "estimated"."""
    failure: str = ""
    """Why the candidate must not run. Its `prepare` then declines, with this reason."""


_FIRST_SHAPE = re.compile(r"=\w+:(?:scalar|(\d{1,20}(?:x\d{1,20})*))")
_BY_TIME = operator.attrgetter("seconds")


class Costs:
    """What some tables knew when this was made, as one device sees it."""

    def __init__(self, device: Device, tables: Sequence[list[Row]]) -> None:
        self.device, self.tables = device, tables
        self._rows: dict[str, list[Row]] = {}
        for rows in tables:
            for row in reversed(rows):
                self._rows.setdefault(row.problem, []).append(row)
        self._shapes = set(map(_first_shape, self._rows))
        # A stale row, or one from a sibling of this device, is better than none.
        name, arch = device.traits.name, arch_of(device.traits)
        usable = ([row for row in rows if row.arch == arch] for rows in self._rows.values())
        self._model = Model(min(rows, key=lambda row: row.device != name) for rows in usable if rows)

    def rows_of(self, problem: Problem) -> list[Row]:
        """The problem's rows from this device, in order of precedence."""
        if problem.first.shape not in self._shapes:  # spares a new shape the spelling of its problem
            return []
        return [row for row in self._rows.get(str(problem), []) if row.device == self.device.traits.name]

    def winner(self, problem: Problem) -> str | None:
        """The engine that was fastest when this problem was measured. It loads no engine."""
        for row in self.rows_of(problem):
            if row.chosen:
                return engine_of(row.chosen)
        return None

    def favourites(self, problem: Problem) -> dict[str, str]:
        """The name of each engine's best candidate when this problem was last measured."""
        for row in self.rows_of(problem):
            times = {name: m.us for name, m in row.measurements.items() if m.us and not m.departs}
            best_last = sorted(times, key=lambda name: (name != row.chosen, times[name]), reverse=True)
            return {engine_of(name): name.partition(":")[2] for name in best_last}
        return {}

    def current_row(self, problem: Problem, candidates: Sequence[Candidate]) -> Row | None:
        """A row that leaves nothing to measure."""
        rows, names = self.rows_of(problem), {str(candidate) for candidate in candidates}
        needed = versions(candidates, self.device) if rows else {}
        for row in rows:
            if needed.items() <= row.versions.items() and names <= row.measurements.keys() and row.chosen in names:
                return row
        return None

    def rank(self, problem: Problem, candidates: Sequence[Candidate]) -> list[Cost]:
        """The candidates with their costs, best first."""
        holding = self._holding(problem, candidates)
        if not holding:
            factors = zip(candidates, self._factors(problem, candidates), strict=True)
            return sorted([Cost(c, c.estimate * factor, "estimated") for c, factor in factors], key=_BY_TIME)
        costs = {name: _measured(c, holding[name]) for c in candidates if (name := str(c)) in holding}
        unmeasured = [c for c in candidates if not costs.get(str(c))]
        for candidate, factor in zip(unmeasured, self._factors(problem, unmeasured), strict=True):
            costs[str(candidate)] = Cost(candidate, candidate.estimate * factor, "estimated")
        timed_engines = {c.candidate.engine for c in costs.values() if c and c.source == "measured" and not c.failure}
        once_tried = {name for row in self.rows_of(problem) for name in row.measurements}

        def order(cost: Cost) -> tuple[bool, bool, float]:
            # A guess does not beat a measurement of the same engine, nor does a candidate that tuning passed over.
            # But one whose own kernel has changed since then may well be the fastest still.
            name = str(cost.candidate)
            is_passed_over = name in holding or (cost.candidate.engine in timed_engines and name not in once_tried)
            return bool(cost.failure), cost.source == "estimated" and is_passed_over, cost.seconds

        ranked = sorted(filter(None, costs.values()), key=order)
        # The lowest time need not have won, since a win inside the noise changes nothing.
        if ranked and (row := holding.get(str(ranked[0].candidate))):
            ranked.sort(key=lambda cost: str(cost.candidate) != row.chosen or holding.get(row.chosen) is not row)
        return ranked

    def _holding(self, problem: Problem, candidates: Sequence[Candidate]) -> dict[str, Row]:
        """For each candidate that has one, the first row that tried it with the versions of today."""
        found: dict[str, Row] = {}
        if rows := self.rows_of(problem):
            today = versions(candidates, self.device)
            for row in rows:
                fresh = {name for name, version in today.items() if row.versions.get(name) == version}
                for candidate in candidates:
                    if str(candidate) in row.measurements and fresh.issuperset(dependencies(candidate)):
                        found.setdefault(str(candidate), row)
        return found

    def _factors(self, problem: Problem, candidates: Sequence[Candidate]) -> list[float]:
        if not (self._rows and candidates):
            return [1.0] * len(candidates)
        return self._model.factors(problem, [str(candidate) for candidate in candidates])

    def misses(self, problem: Problem, candidates: Sequence[Candidate], *, are_all: bool) -> list[str]:
        """Why rows that name this problem do not hold for these candidates."""
        rows = self._rows.get(str(problem), [])
        if not rows or self.current_row(problem, candidates):
            return []
        if not (here := self.rows_of(problem)):
            return [f"measured on {name}, not on this device" for name in dict.fromkeys(row.device for row in rows)]
        row, today = here[0], versions(candidates, self.device)
        found = [
            f"measured with {name} {row.versions[name]}, not {version}"
            if name in row.versions
            else f"measured without {name}"
            for name, version in today.items()
            if row.versions.get(name) != version
        ]
        if are_all and row.chosen and row.chosen not in map(str, candidates):
            found.append(f"the measured winner, {row.chosen}, is no longer offered")
        return found


def _first_shape(problem: str) -> tuple[int, ...]:
    found = _FIRST_SHAPE.search(problem)
    return tuple(map(int, found[1].split("x"))) if found and found[1] else ()


def _measured(candidate: Candidate, row: Row) -> Cost | None:
    measurement = row.measurements[str(candidate)]
    if measurement.status != "failed":
        return Cost(candidate, measurement.us / 1e6, "measured") if measurement.us else None
    failure = f"{candidate} failed its check when this problem was tuned: {measurement.note}"

    def refuse() -> NoReturn:
        raise Declined(failure)

    return Cost(dataclasses.replace(candidate, prepare=refuse), math.inf, "measured", failure)


_latest: dict[Device, Costs] = {}


def known_costs(device: Device) -> Costs:
    """What the user's table, PYHIPDNN_TABLE and the shipped table know now."""
    tables, costs = layers(arch_of(device.traits)), _latest.get(device)
    if costs is None or costs.tables != tables:  # quick, since an unchanged table gives the very same list
        costs = _latest[device] = Costs(device, tables)
    return costs
