"""Autotuning: checks and times each candidate of a problem, and keeps the results in a cost table."""

import contextlib
import os
import threading
from collections.abc import Iterator

from pyhipdnn._core.errors import warn_once
from pyhipdnn._core.problem import Problem
from pyhipdnn._costs import known_costs
from pyhipdnn._devices import Device
from pyhipdnn._planning.choice import named_engines, survey
from pyhipdnn._planning.prepared import policy
from pyhipdnn._tuning.tuner import Tuner

__all__ = ["benchmarking", "one_at_a_time"]

one_at_a_time = threading.Lock()
"""Two threads that timed at once would spoil each other's measurements."""


def _new_lock() -> None:
    global one_at_a_time
    one_at_a_time = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


@contextlib.contextmanager
def benchmarking() -> Iterator[None]:
    """In this thread, tune each problem that has no measurement on its first use. The caller's arrays take no part."""
    previous, policy.tuner = policy.tuner, _tune_on_first_use
    try:
        yield
    finally:
        policy.tuner = previous


def _tune_on_first_use(problem: Problem, device: Device, engine: str | None) -> None:
    if named_engines(engine)[1] or not problem.out.size:  # there is nothing to choose
        return
    with one_at_a_time:
        if known_costs(device).current_row(problem, survey(problem, device).candidates):
            return
        (result,) = Tuner(device).tune_each([problem])
    if result.status == "too large":
        warn_once(f"{problem} is not tuned: {result.message}")
    for name, message in result.failures.items():
        warn_once(f"{name} failed its check, and will not run {problem}: {message}")
