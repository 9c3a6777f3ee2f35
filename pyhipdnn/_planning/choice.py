"""Asks the engines about a problem and picks one candidate."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.errors import Declined, NotSupportedError, Unavailable, warn_once
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.settings import log
from pyhipdnn._costs import Cost, Costs, known_costs, record
from pyhipdnn._devices import Device, Run
from pyhipdnn._engines import Candidate, Engine
from pyhipdnn._engines.registry import engines


@dataclass
class Survey:
    """The engines' answers to one problem."""

    candidates: list[Candidate] = field(default_factory=list)
    declined: dict[str, Declined] = field(default_factory=dict)

    def refusal(self, problem: Problem, device: Device) -> NotSupportedError:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.declined.items())
        return NotSupportedError(f"no engine can run {problem} on {device}:{reasons}")


class Choice(NamedTuple):
    cost: Cost
    run: Run


def named_engines(engine: str | None) -> tuple[list[Engine], str]:
    """The engines that `engine=` allows, and the candidate that it forces, if any."""
    if engine is None:
        return list(engines().values()), ""
    if not isinstance(engine, str):
        raise TypeError(f"engine must be a string or None, not {engine!r}")
    name, _, candidate = engine.partition(":")
    return [engines()[checks.choice("engine", name, engines())]], candidate


def survey(problem: Problem, device: Device, engine: str | None = None, *, search: bool = False) -> Survey:
    """Every candidate that `engine` allows, and the reason of each engine that has none."""
    return _ask(*named_engines(engine), problem, device, search=search)


def _ask(asked: Iterable[Engine], forced: str, problem: Problem, device: Device, *, search: bool = False) -> Survey:
    found = Survey()
    with device.selected():
        for engine in asked:
            try:
                offered = engine.search(problem, device) if search else engine.candidates(problem, device)
                found.candidates += _permitted(offered, problem, forced)
            except Declined as reason:
                log.debug("%s declines %s: %s", engine.name, problem, reason)
                found.declined[engine.name] = reason
    return found


def _permitted(offered: list[Candidate], problem: Problem, forced: str) -> list[Candidate]:
    def keep(wanted: Callable[[Candidate], bool], reason: str) -> list[Candidate]:
        if kept := list(filter(wanted, offered)):
            return kept
        raise Declined(reason)

    if forced:
        names = ", ".join(candidate.name for candidate in offered)
        offered = keep(lambda c: c.name == forced, f"it has no candidate {forced!r} for this problem, only {names}")
    if getattr(problem, "deterministic", False):
        offered = keep(lambda c: c.deterministic, "it has no deterministic candidate")
    if (limit := getattr(problem, "workspace_limit", None)) is not None:
        least = min(candidate.workspace_size for candidate in offered)
        offered = keep(lambda c: c.workspace_size <= limit, f"it needs {least} bytes, above workspace_limit={limit}")
    return offered


def preference(problem: Problem, known: Costs, candidates: list[Candidate]) -> list[Cost]:
    """Cheapest first, but all that keep our promises before any that departs from them."""
    return sorted(known.rank(problem, candidates), key=lambda cost: bool(cost.candidate.departures))


def contenders(problem: Problem, known: Costs, engine: str | None) -> tuple[list[Engine], list[Engine]]:
    """The engines that compete for a call, and those that stand by in case all of these fail."""
    competing: list[Engine] = []
    standby: list[Engine] = []
    winner = known.winner(problem)
    for each in named_engines(engine)[0]:
        (standby if engine is None and each.name != winner and each.is_standby(problem) else competing).append(each)
    return competing, standby


def best_of_shortlists(problem: Problem, known: Costs, engine: str | None) -> Cost | None:
    """What a call tries first. None if that is a poor choice, which the engines' whole lists may better."""
    forced, favourites, offered, to_beat = named_engines(engine)[1], known.favourites(problem), [], math.inf
    for asked in contenders(problem, known, engine)[0]:
        favourite = forced or favourites.get(asked.name, "")
        try:
            if found := asked.shortlist(problem, known.device, favourite, to_beat):
                offered += _permitted(found, problem, forced)
                to_beat = min([each.estimate for each in offered if not each.last_resort], default=math.inf)
        except Declined as reason:
            log.debug("%s declines %s: %s", asked.name, problem, reason)
    best = preference(problem, known, offered)[0] if offered else None
    has_no_rival = best and best.candidate.last_resort and to_beat == math.inf
    return None if not best or best.failure or best.candidate.departures or has_no_rival else best


def choose(problem: Problem, device: Device, engine: str | None = None) -> Choice:
    """The best candidate that can be made ready. Raises NotSupportedError."""
    record(problem)
    known, failed = known_costs(device), Survey()
    with device.selected():
        if cost := best_of_shortlists(problem, known, engine):
            with contextlib.suppress(Declined):
                return _ready(cost, problem)
        for asked in contenders(problem, known, engine):
            found = _ask(asked, named_engines(engine)[1], problem, device)
            failed.declined |= found.declined
            for cost in preference(problem, known, found.candidates):
                try:
                    choice = _ready(cost, problem)
                except Declined as reason:
                    log.info("%s cannot run %s: %s", cost.candidate, problem, reason)
                    failed.declined[cost.candidate.engine] = reason
                    continue
                if engine is None:
                    _warn_of_fallback(cost.candidate, problem, failed)
                return choice
    raise failed.refusal(problem, device)


def _ready(cost: Cost, problem: Problem) -> Choice:
    choice = Choice(cost, cost.candidate.prepare())
    log.info("%s runs %s (%.1f us, %s)", cost.candidate, problem, cost.seconds * 1e6, cost.source)
    return choice


def _warn_of_fallback(candidate: Candidate, problem: Problem, failed: Survey) -> None:
    missing = [str(reason) for reason in failed.declined.values() if isinstance(reason, Unavailable)]
    stands_in = candidate.last_resort or engines()[candidate.engine].is_standby(problem)
    if candidate.departures:
        warn_once(
            f"{candidate.engine} runs {problem.operator}, and departs from pyhipdnn's promises "
            f"({'; '.join(candidate.departures)}), because {'; '.join(missing) or 'nothing else can'}"
        )
    elif missing and stands_in:
        warn_once(f"{candidate.engine} stands in, because {'; '.join(missing)}")
