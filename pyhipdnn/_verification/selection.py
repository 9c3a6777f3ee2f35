"""Which problems a verification runs."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from pyhipdnn._accuracy.data import SWEEP_SIZE
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES
from pyhipdnn._devices import Device
from pyhipdnn._sources import Reading
from pyhipdnn._verification.coverage import built_in_problems, of_operator
from pyhipdnn._verification.jobs import Job
from pyhipdnn._verification.own_function import OwnFunction
from pyhipdnn._verification.settings import Settings, names


class Selection(NamedTuple):
    reading: Reading | None
    """None for the built-in problems."""
    operator: str | None
    dtype: str | Iterable[str] | None

    @property
    def left_out(self) -> list[str]:
        return self.reading.left_out if self.reading else []

    def jobs(self, settings: Settings, function: OwnFunction | None, device: Device) -> list[Job]:
        if function and not self.reading and self.operator is None:
            raise ValueError("function needs an operator, such as 'relu', or problems, to say what it computes")
        if function and settings.engine is not None:
            raise ValueError(f"give function or engine={settings.engine!r}, not both")
        dtypes = None if self.dtype is None else names("dtype", self.dtype, FLOAT_DTYPES)
        if self.reading:
            jobs = [Job(problem, settings) for problem in self._kept(self.reading.problems, dtypes)]
            if refused := [job.problem for job in jobs if function and not function.can_take(job.problem)]:
                raise ValueError(f"PyTorch has no reversed or misaligned views, as in {refused[0]}")
        else:
            # The quick sample has each operator in only some dtypes.
            problems = self._kept(built_in_problems(settings.full or dtypes is not None), dtypes)
            offered = (Job(each, settings) for each in problems if not function or function.is_offered(each, device))
            jobs = [job for job in offered if job.kinds_of_data]
        if not jobs and (self.operator or dtypes):
            raise ValueError("none of the problems has that operator, dtype and kind of data")
        if settings.full and self.reading and not any("sweep" in job.kinds_of_data for job in jobs):
            message = f"full adds nothing to these problems: it sweeps activations of {SWEEP_SIZE:,} elements or more"
            warnings.warn(message, stacklevel=3)  # past verify, to its caller
        return jobs

    def _kept(self, problems: Iterable[Problem], dtypes: tuple[str, ...] | None) -> list[Problem]:
        chosen = problems if self.operator is None else of_operator(self.operator, problems)
        return [problem for problem in chosen if not dtypes or problem.first.dtype in dtypes]
