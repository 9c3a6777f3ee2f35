"""`pyhipdnn verify`."""

import itertools
import time
from typing import TYPE_CHECKING, Annotated

import typer

from pyhipdnn._cli import common, reports
from pyhipdnn._cli.problems import PROBLEMS_HELP, load_problems
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device

if TYPE_CHECKING:
    from pyhipdnn._verification.report import Report


def command(
    problems: Annotated[
        list[str] | None, typer.Argument(metavar="PROBLEMS", help=f"{PROBLEMS_HELP} Default: every operator.")
    ] = None,
    device: common.DeviceOption = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="Only this engine, or engine:candidate.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Add dtypes, layouts, windows, views and sweeps.")] = False,
    self_test: Annotated[bool, typer.Option("--self-test", help="Plant faults, which must all be caught.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Chooses the data.")] = 0,
    json: reports.JsonOption = None,
) -> None:
    """Check every engine and candidate against the float64 references."""
    from pyhipdnn._verification import coverage, summary

    with common.exit_statuses():
        if self_test and (problems or engine or full):
            raise ValueError("--self-test checks the harness itself, and takes no PROBLEMS, --engine or --full")
        reports.check_destination(json, problems or [])
        if self_test:
            report = _self_test(common.device_named(device), seed)
            sections = [summary.of_self_test(report)]
        else:
            chosen = load_problems(problems) if problems else coverage.built_in_problems(full)
            report = _verify(chosen, common.device_named(device), engine, full, seed)
            sections = [summary.by_candidate(report) if problems else "", summary.summary(report)]
        reports.publish("\n\n".join(filter(None, sections)), json, report.to_json)
    raise typer.Exit(0 if report.ok else common.CHECK_FAILED if report.failures else common.MISSING)


def _verify(problems: list[Problem], device: Device, engine: str | None, full: bool, seed: int) -> "Report":
    from rich import progress

    from pyhipdnn._verification.runs import run

    columns = ("verifying", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=common.messages, redirect_stdout=False) as bar:
        task = bar.add_task("", total=len(problems))
        counter, last_line = itertools.count(1), time.monotonic()

        def advance() -> None:
            nonlocal last_line
            bar.advance(task)
            done = next(counter)
            # A log gets the bar only at the end.
            if time.monotonic() > last_line + 10 and not common.messages.is_terminal:
                last_line = time.monotonic()
                common.tell(f"verified {done} of {len(problems)} problems")

        return run(problems, device, engine=engine, full=full, seed=seed, advance=advance)


def _self_test(device: Device, seed: int) -> "Report":
    from pyhipdnn._verification.runs import make_report
    from pyhipdnn._verification.self_test import self_test

    return make_report(device, seed, list(self_test(device, seed)))
