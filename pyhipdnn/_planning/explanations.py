"""`explain`: which engine a call would use, and why."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyhipdnn._core.problem import Problem
from pyhipdnn._costs.ranking import Cost, Costs, known_costs
from pyhipdnn._devices import Device
from pyhipdnn._engines import Candidate
from pyhipdnn._planning.choice import best_of_shortlists, contenders, preference, survey
from pyhipdnn._planning.dispatch import request_of


@dataclass(frozen=True)
class CandidateCost:
    engine: str
    name: str
    seconds: float
    source: str
    workspace_size: int
    departures: tuple[str, ...]

    def __str__(self) -> str:
        """What `engine=` takes to force this candidate."""
        return f"{self.engine}:{self.name}"


@dataclass(frozen=True)
class Explanation:
    problem: Problem
    device: str
    candidates: tuple[CandidateCost, ...]
    """In order of preference; a call runs the first."""
    declined: dict[str, str]
    """The reason of each engine that has no candidate."""
    notes: tuple[str, ...]
    """Stale rows of the cost table, and candidates that failed their check."""

    @property
    def engine(self) -> str | None:
        """None if no engine can run the call."""
        return self.candidates[0].engine if self.candidates else None

    @property
    def source(self) -> str | None:
        return self.candidates[0].source if self.candidates else None

    def __str__(self) -> str:
        width = max((len(str(candidate)) for candidate in self.candidates), default=0)
        lines = [str(self.problem), f"on {self.device}"]
        for index, c in enumerate(self.candidates):
            line = f"{' ' if index else '*'} {c!s:{width}}  {c.seconds * 1e6:12.1f} us  {c.source:9}"
            line += f"  workspace {c.workspace_size} bytes" if c.workspace_size else ""
            line += f"  departs: {'; '.join(c.departures)}" if c.departures else ""
            lines.append(line.rstrip())
        lines += [f"  {engine} declines: {reason}" for engine, reason in self.declined.items()]
        return "\n".join(lines + [f"  {note}" for note in self.notes])


def in_call_order(problem: Problem, known: Costs, candidates: list[Candidate], engine: str | None = None) -> list[Cost]:
    """In the order in which a call would try them."""
    standby = {other.name for other in contenders(problem, known, engine)[1]}
    groups = ([c for c in candidates if (c.engine in standby) is stands_by] for stands_by in (False, True))
    costs = [cost for group in groups for cost in preference(problem, known, group)]
    with known.device.selected():
        first = best_of_shortlists(problem, known, engine)
    return sorted(costs, key=lambda cost: not first or str(cost.candidate) != str(first.candidate))


def explain_problem(problem: Problem, device: Device, engine: str | None = None) -> Explanation:
    found, known = survey(problem, device, engine), known_costs(device)
    costs = in_call_order(problem, known, found.candidates, engine)
    usable = tuple(
        CandidateCost(c.engine, c.name, seconds, source, c.workspace_size, c.departures)
        for c, seconds, source, failure in costs
        if not failure
    )
    wrong = {cost.candidate.engine for cost in costs} - {candidate.engine for candidate in usable}
    declined = dict.fromkeys(sorted(wrong), "each of its candidates failed its check")
    declined |= {name: str(reason) for name, reason in found.declined.items()}
    misses = known.misses(problem, found.candidates, are_all=engine is None)
    notes = [f"stale row: {miss}" for miss in misses] + [cost.failure for cost in costs if cost.failure]
    return Explanation(problem, device.traits.name, usable, declined, tuple(notes))


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    """How `function(*arguments, **keywords)` would run: each candidate's cost and each other engine's reason."""
    request = request_of(function, arguments, keywords)
    problem, device, _ = request.check()
    return explain_problem(problem, device, request.engine)
