"""`pyhipdnn tune`."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pyhipdnn._cli import common, reports
from pyhipdnn._cli.problems import DtypeOption, ProblemsArgument, ShapeOption, load
from pyhipdnn._core.problem import Problem
from pyhipdnn._costs.tables import Table, further_table, table_at, user_table

if TYPE_CHECKING:
    from pyhipdnn._tuning.report import TuningReport

INTERRUPTED = 130


def command(
    problems: ProblemsArgument,
    device: common.DeviceOption = None,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop after this long.")] = None,
    table: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: the user's table.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Tune the I-th of N parts; count from 0 or from 1.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Also measure what the table holds already.")] = False,
    json: reports.JsonOption = None,
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE.html", help="Also write a page with plots.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a row for each problem.")] = None,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
) -> None:
    """Check and time every candidate, and keep the fastest."""
    from pyhipdnn._tuning.page import to_html
    from pyhipdnn._tuning.spreadsheet import to_csv
    from pyhipdnn._tuning.tuner import Tuner

    with common.exit_statuses():
        index, count = parse_shard(shard) if shard is not None else (0, 1)
        reports.check_destinations({"--json": json, "--report": page, "--csv": csv}, problems, table)
        calls = load(problems, shape, dtype, device).problems
        own, found = part_of(list(calls), index, count), common.device_named(device)
        try:
            tuner = Tuner(found, table, budget, force=force, must_save=True)
        except OSError as error:
            raise ValueError(_not_saved(table_at(table), error, "nothing is tuned")) from None
        was_interrupted, lost = False, ""
        try:
            for done, result in enumerate(tuner.tune_each(own), 1):
                common.tell(f"[{done}/{len(own)}] {result.status}: {result.problem}")
        except KeyboardInterrupt:
            was_interrupted = True
        except OSError as error:
            lost = _not_saved(tuner.table, error, "tuning has stopped")
        report = tuner.report({problem: calls[problem] for problem in own})
        report = dataclasses.replace(report, error=lost)
        reports.publish(
            str(report), json, report.to_json, (page, lambda: to_html(report, problems)), (csv, lambda: to_csv(report))
        )
        if lost:
            raise ValueError(lost)
        if any(result.status == "unfinished" for result in report.results):
            cause = "interrupted" if was_interrupted else "the budget ran out"
            common.tell(f"{cause}; finished problems are saved, and the same command resumes")
        if tuner.table not in (user_table(), further_table()):
            common.tell(f"to use this table, set PYHIPDNN_TABLE={tuner.table.path}")
    raise typer.Exit(INTERRUPTED if was_interrupted else _exit_status(report))


def _not_saved(table: Table, error: OSError, consequence: str) -> str:
    cause = f"{error.filename}: {error.strerror}" if error.filename else error
    remedy = "name a table with --table, or set PYHIPDNN_CACHE_DIR" if table is user_table() else "name another table"
    return f"{consequence}, because results cannot be saved ({cause}); {remedy}"


def parse_shard(text: str) -> tuple[int, int]:
    """Schedulers count from 0 or from 1. Part N is part 0, so either way each part is tuned once."""
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 0 < int(found[2]) >= int(found[1]):
        raise ValueError(f"--shard must be I/N with N at least 1 and I from 0 to N, such as 3/8, not {text!r}")
    return int(found[1]) % int(found[2]), int(found[2])


def part_of(problems: list[Problem], index: int, count: int) -> list[Problem]:
    """Dealt out by size, so that the parts take about as long, and do not depend on the order of a log."""
    own = set(sorted(problems, key=lambda problem: (problem.nbytes, str(problem)))[index::count])
    return [problem for problem in problems if problem in own]


def _exit_status(report: "TuningReport") -> int:
    if any(result.failures for result in report.results):
        return common.CHECK_FAILED
    if any(result.status == "too large" for result in report.results):
        return common.BAD_INPUT
    return 0 if report.ok or not report.results else common.MISSING  # a job array may have more jobs than problems
