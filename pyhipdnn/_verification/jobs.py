"""The checks of one problem, wherever they run."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pyhipdnn._accuracy.base import Allowance, accuracy_of
from pyhipdnn._accuracy.case import Case
from pyhipdnn._accuracy.data import SWEEP_SIZE, Data
from pyhipdnn._accuracy.expectations import THOROUGH, is_sampled
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.errors import Declined, NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device
from pyhipdnn._planning.choice import survey
from pyhipdnn._verification import own_function
from pyhipdnn._verification.saving import saved
from pyhipdnn._verification.settings import KINDS_OF_DATA, Settings


@dataclass(frozen=True)
class Job:
    problem: Problem
    settings: Settings
    done: frozenset[tuple[str, str]] = frozenset()
    """The names and data of the results that an earlier attempt gave before it crashed."""

    @property
    def kinds_of_data(self) -> list[Data]:
        swept = accuracy_of(self.problem).swept_input()
        can_sweep = self.settings.full and swept and getattr(self.problem, swept).size >= SWEEP_SIZE
        possible = KINDS_OF_DATA[: 1 if is_sampled(self.problem, THOROUGH) else 3 if can_sweep else 2]
        return [data for data in possible if data in self.settings.data]

    def case(self, device: Device, data: Data) -> Case:
        seed, factor = self.settings.seed, self.settings.bound_factor
        return Case(self.problem, device, seed, data=data, effort=THOROUGH, bound_factor=factor)


def check_engines(job: Job, device: Device, announce: Callable[[Result], None]) -> Iterator[Result]:
    """Before each check, `announce` gets the result that stands if the check never ends."""
    found = survey(job.problem, device, job.settings.engine)
    for engine, reason in found.declined.items():
        if (engine, "") not in job.done:
            yield Result(problem=job.problem, engine=engine, status="skipped", message=str(reason))
    for data in job.kinds_of_data:
        case = None
        for candidate in found.candidates:
            if (str(candidate), data) in job.done:
                continue
            names: dict[str, Any] = {"engine": candidate.engine, "candidate": candidate.name, "data": data}
            announce(pending := Result(problem=job.problem, status="crashed", **names))
            try:
                case = case or job.case(device, data)
                yield saved(case.check(candidate), case, Allowance.of(candidate), job.settings.save_failures)
            except (Declined, MemoryError) as reason:
                yield dataclasses.replace(pending, status="skipped", message=str(reason) or "out of memory")
            except NotSupportedError as reason:  # from a named compiler, whose code was the very thing to check
                yield dataclasses.replace(pending, message=str(reason))


def check_function(job: Job, device: Device, function: own_function.OwnFunction) -> Iterator[Result]:
    """In this process, since a closure cannot be sent to another."""
    for data in job.kinds_of_data:
        try:
            case = job.case(device, data)
            yield saved(function.examined(case), case, Allowance(), job.settings.save_failures)
        except RuntimeError as error:  # what CuPy raises at every call, once a kernel has wrecked the context
            yield Result(
                problem=job.problem, engine=own_function.ENGINE, data=data, status="crashed", message=str(error)
            )
