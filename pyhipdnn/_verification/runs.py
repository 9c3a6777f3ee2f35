"""A whole verification, from the caller's arguments to the report."""

import contextlib
import dataclasses
import importlib.metadata
import shlex
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyhipdnn._accuracy.case import require_room
from pyhipdnn._accuracy.data import SWEEP_SIZE
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core import checks
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device, required_device
from pyhipdnn._engines.registry import engines
from pyhipdnn._planning.choice import named_engines
from pyhipdnn._sources import Source, read_problems
from pyhipdnn._verification import own_function
from pyhipdnn._verification.coverage import built_in_problems
from pyhipdnn._verification.jobs import Job, check_function
from pyhipdnn._verification.pool import run_jobs
from pyhipdnn._verification.report import Report

_REPLAYED = ("failed", "crashed", "departed")


def verify(
    problems: Source | Iterable[Source] | None = None,
    *,
    device: str | None = None,
    engine: str | None = None,
    function: Callable[..., Any] | None = None,
    full: bool = False,
    seed: int = 0,
) -> Report:
    """Check every candidate of every engine, or the caller's own `function`, against the float64 references.

    `problems` is what the command line takes, or `Problem` objects; the default covers every operator. `device` is
    "cpu" or "gpu", by default the best one. `function` has the signature of the problem's public function. `full`
    adds dtypes, layouts, windows, views and sweeps. The report has `ok`, `results` and `to_json()`.
    """
    if function is not None and not callable(function):
        raise TypeError(f"function must be callable, not {function!r}")
    if function is not None and problems is None:
        raise ValueError("function needs problems, such as 'lrn x=f32:2x7x5x9 size=5', to say what it computes")
    if function is not None and engine is not None:
        raise ValueError(f"give function or engine={engine!r}, not both")
    chosen = built_in_problems(checks.flag("full", full)) if problems is None else read_problems(problems)
    found = required_device(device)
    return run(chosen, found, engine=engine, function=function, full=full, seed=seed)


def run(
    problems: Sequence[Problem],
    device: Device,
    *,
    engine: str | None,
    function: Callable[..., Any] | None = None,
    full: bool,
    seed: int,
    advance: Callable[[], None] = lambda: None,
) -> Report:
    """`advance` is called after each problem that goes to the engines."""
    named_engines(engine)
    seed, full = checks.integer("seed", seed, 0, 2**64), checks.flag("full", full)
    for problem in problems:
        require_room(problem, device, THOROUGH)
    jobs = [Job(problem, engine, seed, full) for problem in dict.fromkeys(problems)]
    if full and not any("sweep" in job.kinds_of_data for job in jobs):
        message = f"full adds nothing to these problems: it sweeps activations of {SWEEP_SIZE:,} elements or more"
        warnings.warn(message, stacklevel=3)  # past verify, to its caller
    if function is not None:
        results = [result for job in jobs for result in check_function(job, device, function)]
    else:
        results = run_jobs(jobs, device, advance) if jobs else []
    results = [
        dataclasses.replace(result, replay=_replay(result, device, seed)) if result.status in _REPLAYED else result
        for result in results
    ]
    return make_report(device, seed, results, _unverified(results, may_decline=engine is not None))


def _unverified(results: Sequence[Result], *, may_decline: bool) -> list[Problem]:
    ran = {result.problem for result in results if result.status != "skipped"}
    # A vendor's library may refuse at the last moment, but our own kernel that does not compile is no mere skip.
    broken = {r.problem for r in results if r.status == "skipped" and r.candidate and not r.is_vendors}
    problems = dict.fromkeys(result.problem for result in results)
    return [problem for problem in problems if problem in broken or not (problem in ran or (may_decline and ran))]


def make_report(device: Device, seed: int, results: Sequence[Result], unverified: Sequence[Problem] = ()) -> Report:
    versions = {"pyhipdnn": "not installed"}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["pyhipdnn"] = importlib.metadata.version("pyhipdnn")
    for name in sorted({result.engine for result in results if result.ok or result.failed} & engines().keys()):
        with contextlib.suppress(Declined):
            versions[name] = engines()[name].version(device)
    return Report(device=device.traits.name, seed=seed, versions=versions, results=results, unverified=unverified)


def _replay(result: Result, device: Device, seed: int) -> str:
    problem, swept = str(result.problem), result.data == "sweep"
    if result.engine == own_function.ENGINE:
        name = result.candidate if result.candidate.isidentifier() else "function"
        return f"pyhipdnn.verify({problem!r}, device={device.kind!r}, function={name}, full={swept}, seed={seed})"
    words = ["pyhipdnn", "verify", problem, "--device", device.kind, "--seed", str(seed)]
    return shlex.join([*words, *["--engine", result.name] * bool(result.engine), *["--full"] * swept])
