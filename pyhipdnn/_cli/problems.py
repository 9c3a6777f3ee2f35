"""The PROBLEMS argument, which every command reads in the same way."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from pyhipdnn._cli.common import BAD_INPUT, MISSING, fail, tell
from pyhipdnn._core.problem import Problem
from pyhipdnn._sources import Reading
from pyhipdnn._sources.driver import is_ours
from pyhipdnn._suites import SUITES

PROBLEMS_HELP = (
    f"A suite ({', '.join(SUITES)}), a quoted problem or MIOpenDriver command, a file or log that holds such lines, "
    "a hipDNN graph in JSON, or - for standard input."
)
ProblemsArgument = Annotated[list[str], typer.Argument(metavar="PROBLEMS", help=PROBLEMS_HELP, show_default=False)]


class CommandOnProblems(TyperCommand):
    """The flags of a MIOpenDriver command without quotes look like unknown options of ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args.copy())
        except Exception as error:  # Typer does not export the class of this error
            option = getattr(error, "option_name", None)
            before = args[: args.index(option)] if option in args else []
            if any(is_ours(word) or word.endswith("MIOpenDriver") for word in before):
                fail(f"no option {option}; put a driver command in quotes: 'MIOpenDriver conv -n 8 -c 3'", BAD_INPUT)
            raise


def load_problems(arguments: list[str]) -> list[Problem]:
    """The distinct problems."""
    return list(load(arguments).problems)


def load(arguments: list[str]) -> Reading:
    """Bad input ends the command here, before any work is done."""
    reading = Reading(arguments)
    report(reading, advice="; `pyhipdnn list` prints the problems that could be read")
    return reading


def report(reading: Reading, advice: str = "") -> None:
    """Tells what was left out, and exits if the input was bad or only held operations that we do not have."""
    for tally in (reading.warnings, reading.unsupported, reading.errors):
        for line in tally.lines():
            tell(line)
    if reading.errors and reading.problems:
        fail(f"part of the input is bad{advice}", BAD_INPUT)
    if reading.errors:
        raise typer.Exit(BAD_INPUT)
    if reading.unsupported and not reading.problems:
        fail("the input holds no operation that pyhipdnn has", MISSING)
