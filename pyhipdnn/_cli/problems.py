"""The PROBLEMS argument, which every command reads in the same way."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from pyhipdnn._cli.common import BAD_INPUT, MISSING, exit_statuses, fail, tell
from pyhipdnn._core import checks
from pyhipdnn._core.problem import Problem
from pyhipdnn._sources import Reading
from pyhipdnn._sources.driver import is_ours
from pyhipdnn._sources.models import ModelOptions
from pyhipdnn._suites import SUITES

PROBLEMS_HELP = (
    f"A suite ({', '.join(SUITES)}), a quoted problem or MIOpenDriver command, a file or log that holds such lines, "
    "a hipDNN graph in JSON, a .onnx model, or - for standard input."
)
ProblemsArgument = Annotated[list[str], typer.Argument(metavar="PROBLEMS", help=PROBLEMS_HELP, show_default=False)]
ShapeOption = Annotated[
    list[str] | None, typer.Option("--shape", metavar="NAME=1x3x224x224", help="Of a model's input.")
]
DtypeOption = Annotated[
    str | None, typer.Option("--dtype", metavar="float16|bfloat16", help="Run a float32 model in 16 bits.")
]
_SHAPE = re.compile(r"(.+)=\s*([0-9]{1,18}(?:\s*[x,]\s*[0-9]{1,18})*)\s*", re.IGNORECASE)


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


def read(arguments: list[str], shapes: list[str] | None, dtype: str | None, device: str | None) -> Reading:
    lengths = {}
    for text in shapes or ():
        if not (found := _SHAPE.fullmatch(text)):
            fail(f"--shape takes an input's name and lengths, such as input=1x3x224x224, not {text!r}", BAD_INPUT)
        lengths[found[1].strip()] = tuple(map(int, re.findall("[0-9]+", found[2])))
    with exit_statuses():
        reading = Reading(arguments, ModelOptions(lengths, checks.narrow_dtype("--dtype", dtype), device))
    if dtype and reading.problems and not (reading.models or reading.errors):
        fail("--dtype is for ONNX models, but none is given", BAD_INPUT)
    return reading


def load_problems(
    arguments: list[str], shapes: list[str] | None, dtype: str | None, device: str | None
) -> list[Problem]:
    """The distinct problems."""
    return list(load(arguments, shapes, dtype, device).problems)


def load(arguments: list[str], shapes: list[str] | None, dtype: str | None, device: str | None) -> Reading:
    """Bad input ends the command here, before any work is done."""
    reading = read(arguments, shapes, dtype, device)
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
