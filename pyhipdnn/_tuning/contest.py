"""Checks and times the candidates of one problem, and names the winner."""

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyhipdnn._accuracy.case import Case
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._costs import Cost
from pyhipdnn._costs.rows import Measurement, Status, microseconds
from pyhipdnn._devices import Run
from pyhipdnn._engines import Candidate
from pyhipdnn._tuning.timing import Buffers, Stopwatch

HOPELESS = 30.0
"""A candidate expected to take this many times the best time so far is not run."""
SLOW = 2.0
"""One that took this many times the best in its first timing is not timed again."""
SAMPLES = 5
LEAST_GAIN = 0.02
"""Timings drift by this much between runs, however well one run's samples agree."""


class OutOfTime(Exception):
    """The budget has run out."""


@dataclass(eq=False)
class Entrant:
    candidate: Candidate
    cost: Cost
    """As it was known before. A candidate that failed then is tried afresh."""
    status: Status = "skipped"
    note: str = ""
    run: Run | None = None
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range."""
        if len(self.samples) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return high - low

    def beats(self, other: "Entrant") -> bool:
        return other.seconds - self.seconds > max(LEAST_GAIN * other.seconds, self.spread + other.spread)

    def measurement(self) -> Measurement:
        return Measurement(
            status=self.status,
            us=microseconds(self.seconds) if self.samples else None,
            noise=round(self.spread / self.seconds, 3) if len(self.samples) > 1 else None,
            estimate_us=microseconds(self.candidate.estimate),
            departs=bool(self.candidate.departures),
            note=self.note,
        )


class Contest:
    def __init__(self, problem: Problem, entrants: list[Entrant], buffers: Buffers, deadline: float) -> None:
        """The entrants are in the order in which a call would try them. `deadline` is by `time.monotonic`."""
        self.entrants = entrants
        self._problem, self._device, self._deadline = problem, buffers.device, deadline
        self._stopwatch = Stopwatch(problem, buffers)

    def decide(self) -> tuple[Entrant | None, Entrant | None]:
        """What a call ran until now, and what it should run. Raises OutOfTime and MemoryError."""
        self._screen()
        default = next((e for e in self.entrants if e.status != "declined" and not e.cost.failure), None)
        if not (eligible := self._eligible()):
            return default, None
        best = min(entrant.seconds for entrant in eligible)
        calls = self._stopwatch.calls_in_pass(best)
        for entrant in self.entrants:
            if entrant.samples and (entrant is default or entrant.seconds <= SLOW * best):
                own_calls = calls if entrant.seconds <= SLOW * best else self._stopwatch.calls_in_pass(entrant.seconds)
                entrant.status, entrant.samples = "timed", []
                self._sample(entrant, own_calls, SAMPLES)
        finalists = [entrant for entrant in self._eligible() if entrant.status == "timed"]
        fastest = min(finalists, key=lambda entrant: entrant.seconds, default=None)
        if fastest is None or default is None or default not in finalists:
            return default, fastest
        if fastest.beats(default) and default.seconds < SLOW * fastest.seconds:
            # The best of many was probably lucky, and the clock may have drifted, so it has to win again.
            for entrant in (fastest, default):
                self._sample(entrant, calls, SAMPLES)
        return default, fastest if not default.samples or (fastest.samples and fastest.beats(default)) else default

    def _eligible(self) -> list[Entrant]:
        """Those that passed; but one that departs from our promises only if no other did."""
        passed = [entrant for entrant in self.entrants if entrant.samples]
        return [entrant for entrant in passed if not entrant.candidate.departures] or passed

    def _screen(self) -> None:
        """Checks each candidate, which also warms it up, and times it roughly."""
        case, best = Case(self._problem, self._device), math.inf
        for entrant in self.entrants:
            candidate = entrant.candidate
            expected = candidate.estimate if entrant.cost.failure else entrant.cost.seconds
            if expected > HOPELESS * best:
                continue
            self._require_time(expected)
            with self._may_decline(entrant):
                run = entrant.run = candidate.prepare()
                result = case.check(dataclasses.replace(candidate, prepare=lambda run=run: run))  # type: ignore[misc]
                entrant.status, entrant.note = ("slow", "") if result.ok else ("failed", result.message)
            if entrant.status == "slow":
                self._sample(entrant, 1, 3 if expected < 300e-6 else 1)
                entrant.samples = sorted(entrant.samples)[:1]
            if entrant.samples and not candidate.departures:
                best = min(best, entrant.seconds)

    def _sample(self, entrant: Entrant, calls: int, samples: int) -> None:
        assert entrant.run
        self._require_time(0)
        with self._may_decline(entrant):
            entrant.samples += self._stopwatch.time(entrant.run, entrant.candidate.workspace_size, calls, samples)

    @contextlib.contextmanager
    def _may_decline(self, entrant: Entrant) -> Iterator[None]:
        try:
            yield
        except (Declined, MemoryError) as reason:
            if isinstance(reason, MemoryError) and not entrant.candidate.workspace_size:
                raise
            entrant.status, entrant.note, entrant.samples = "declined", str(reason), []
        except Exception as error:  # such as a fault, after which the device is of no more use to this process
            error.add_note(f"while tuning {entrant.candidate} on {self._problem}")
            raise

    def _require_time(self, seconds: float) -> None:
        if time.monotonic() + seconds >= self._deadline:
            raise OutOfTime
