"""A whole verification, from the caller's arguments to the report."""

import contextlib
import dataclasses
import math
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyhipdnn._accuracy.case import require_room
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.version import VERSION
from pyhipdnn._devices import Device, required_device
from pyhipdnn._engines.registry import engines
from pyhipdnn._sources import Source, read
from pyhipdnn._verification.jobs import Job, check_function
from pyhipdnn._verification.networks import check_network
from pyhipdnn._verification.own_function import DEVICES, OwnFunction
from pyhipdnn._verification.pool import run_jobs
from pyhipdnn._verification.report import Report
from pyhipdnn._verification.selection import Selection
from pyhipdnn._verification.settings import Settings

_REPLAYED = ("failed", "crashed", "departed")


def verify(
    problems: Source | Iterable[Source] | None = None,
    *,
    device: str | None = None,
    engine: str | None = None,
    function: Callable[..., Any] | None = None,
    full: bool = False,
    seed: int = 0,
    operator: str | None = None,
    dtype: str | Iterable[str] | None = None,
    data: str | Iterable[str] | None = None,
    arrays: str | None = None,
    bound_factor: float = 1.0,
    save_failures: str | os.PathLike[str] | None = None,
) -> Report:
    """Check every candidate of every engine, or the caller's own `function`, against the float64 references.

    `problems` is what the command line takes, or `Problem` objects. The default is a quick sample of every operator and
    dtype, to which `full` adds dtypes, layouts, windows, views and sweeps. `operator`, a public function's name, and
    `dtype` keep only their problems. `device` is "cpu" or "gpu", by default the best one.

    `function` is called like the problem's public function, on "numpy", "cupy" or "torch" `arrays`. `data` is some of
    "ordinary", "extreme" and "sweep". Each error bound is multiplied by `bound_factor`, which the report then states.
    `save_failures` is a folder for each failure's arrays. The report has `ok`, `results` and `to_json()`.
    """
    own = None if function is None else OwnFunction(function, arrays)
    if arrays is not None and not own:
        raise ValueError(f"arrays={arrays!r} is for your own function, but none is given")
    selection = Selection(None if problems is None else read(problems, device), operator, dtype)
    settings = Settings.checked(
        engine=engine, full=full, seed=seed, data=data, bound_factor=bound_factor, save_failures=save_failures
    )
    found = required_device(device_for(own, device))
    return run(selection.jobs(settings, own, found), found, settings, own, selection)


def device_for(function: OwnFunction | None, named: str | None) -> str | None:
    needed = DEVICES[function.arrays] if function and function.arrays else None
    if function and named and needed and named != needed:
        raise ValueError(f"{function.arrays}'s arrays are not on the device {named}")
    return named or needed


def run(
    jobs: Sequence[Job],
    device: Device,
    settings: Settings,
    function: OwnFunction | None,
    selection: Selection,
    advance: Callable[[], None] = lambda: None,
) -> Report:
    """`advance` is called after each job."""
    for job in jobs:
        require_room(job.problem, device, THOROUGH)
    results = run_jobs(jobs, device, advance) if jobs and not function else []
    for job in jobs if function else ():
        assert function
        results += check_function(job, device, function)
        advance()
    for number, result in enumerate(results):
        if result.status in _REPLAYED:
            errors = {} if result.compared else {"error": math.inf, "ulps": math.inf}
            results[number] = dataclasses.replace(result, replay=_replay(result, device, settings, function), **errors)  # type: ignore[arg-type]
    report = make_report(device, settings.seed, results)
    unverified = _unverified(results, may_decline=settings.engine is not None)
    unverified += [job.problem for job in jobs if not job.kinds_of_data and job.problem not in unverified]
    is_whole = not (function or settings.engine or selection.operator)
    models = selection.reading.models if selection.reading and is_whole else []
    return dataclasses.replace(
        report,
        unverified=unverified,
        left_out=selection.left_out,
        bound_factor=settings.bound_factor,
        networks=[result for model in models for result in check_network(model, device, settings)],
    )


def _unverified(results: Sequence[Result], *, may_decline: bool) -> list[Problem]:
    ran = {result.problem for result in results if result.status != "skipped"}
    # A vendor's library may refuse at the last moment, but our own kernel that does not compile is no mere skip.
    broken = {r.problem for r in results if r.status == "skipped" and r.candidate and not r.is_vendors}
    problems = dict.fromkeys(result.problem for result in results)
    return [problem for problem in problems if problem in broken or not (problem in ran or (may_decline and ran))]


def make_report(device: Device, seed: int, results: Sequence[Result]) -> Report:
    versions = {"pyhipdnn": VERSION}
    for name in sorted({result.engine for result in results if result.ok or result.failed} & engines().keys()):
        with contextlib.suppress(Declined):
            versions[name] = engines()[name].version(device)
    return Report(
        device=device.traits.name, description=device.description, seed=seed, versions=versions, results=results
    )


def _replay(result: Result, device: Device, settings: Settings, function: OwnFunction | None) -> str:
    problem, swept = str(result.problem), result.data == "sweep"
    more: dict[str, Any] = {"arrays": function.arrays} if function and function.arrays else {}
    more |= {"bound_factor": settings.bound_factor} if settings.bound_factor != 1 else {}
    if function and not function.spelling:
        name = function.name if function.name.isidentifier() else "function"
        rest = "".join(f", {key}={value!r}" for key, value in more.items())
        head = f"{problem!r}, device={device.kind!r}, function={name}"
        return f"pyhipdnn.verify({head}, full={swept}, seed={settings.seed}{rest})"
    words = ["pyhipdnn", "verify", problem, "--device", device.kind, "--seed", str(settings.seed)]
    words += ["--function", function.spelling] if function else ["--engine", result.name] * bool(result.engine)
    words += [word for key, value in more.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    return shlex.join([*words, *["--full"] * swept])
