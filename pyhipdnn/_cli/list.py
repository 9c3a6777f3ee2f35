"""`pyhipdnn list`."""

import enum
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from pyhipdnn._cli.common import MISSING, fail, show, tell
from pyhipdnn._cli.problems import DtypeOption, ProblemsArgument, ShapeOption, read, report
from pyhipdnn._core.problem import Problem
from pyhipdnn._sources.driver import write_command


class Format(enum.StrEnum):
    lines = "lines"
    driver = "driver"


def command(
    problems: ProblemsArgument,
    form: Annotated[
        Format, typer.Option("--format", help="The one-line form, or MIOpenDriver commands.")
    ] = Format.lines,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
) -> None:
    """Print the distinct problems, one line each. The good ones are printed even if other lines are malformed."""
    reading = read(problems, shape, dtype, None)
    lines = list(_commands(reading.problems) if form is Format.driver else map(str, reading.problems))
    for line in lines:
        show(line)
    report(reading)
    if all(line.startswith("#") for line in lines):
        fail("MIOpenDriver has a command for none of these problems", MISSING)


def _commands(problems: Iterable[Problem]) -> Iterator[str]:
    """Each distinct one, with a comment for every problem that has none or only a near one."""
    seen, inexact, missing = set(), 0, 0
    for problem in problems:
        if not (written := write_command(problem)):
            missing += 1
            yield f"# no command: {problem}"
            continue
        if not written.is_exact:
            inexact += 1
            yield f"# nearest to: {problem}" if written.command not in seen else f"# near an earlier command: {problem}"
        if written.command not in seen:
            seen.add(written.command)
            yield written.command
    if inexact or missing:
        tell(f"pyhipdnn: {inexact} problems have only a near command, and {missing} have none; the comments name them")
