"""The command line. Each command has a module of its own."""

import io
import sys
import warnings
from typing import Annotated

import typer

from pyhipdnn._cli import compile, doctor, explain, list, run, table, tune, verify
from pyhipdnn._cli.common import forgive_standard_error, show, tell
from pyhipdnn._cli.problems import CommandOnProblems
from pyhipdnn._core.version import VERSION

app = typer.Typer(
    help="Neural-network primitives for AMD GPUs, NVIDIA GPUs and CPUs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in (verify, tune, explain, compile, list):
    app.command(_module.__name__.rpartition(".")[2], cls=CommandOnProblems)(_module.command)
app.command("run")(run.command)
app.command("doctor")(doctor.command)
app.add_typer(table.app, name="table")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        show(f"pyhipdnn {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _show_warning(message: Warning | str, *where: object, **how: object) -> None:
    tell(f"pyhipdnn: warning: {message}")


def main() -> None:
    forgive_standard_error()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name from a user's file may lie outside the locale's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = _show_warning
    app(prog_name="pyhipdnn")
