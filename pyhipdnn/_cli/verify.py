"""`pyhipdnn verify`."""

import contextlib
import importlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pyhipdnn._cli import common, reports
from pyhipdnn._cli.problems import PROBLEMS_HELP, ShapeOption, load
from pyhipdnn._core.errors import describe
from pyhipdnn._devices import Device

if TYPE_CHECKING:
    from pyhipdnn._verification.report import Report


def command(
    problems: Annotated[
        list[str] | None, typer.Argument(metavar="PROBLEMS", help=f"{PROBLEMS_HELP} Default: a quick sample.")
    ] = None,
    device: common.DeviceOption = None,
    engine: Annotated[str | None, typer.Option(metavar="NAME", help="Only this engine, or engine:candidate.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Add dtypes, layouts, windows, views and sweeps.")] = False,
    self_test: Annotated[bool, typer.Option("--self-test", help="Plant faults, which must all be caught.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Chooses the data.")] = 0,
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this public function, such as relu.")
    ] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this dtype, which a model then runs in.")
    ] = None,
    function: Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="Check your own function.")] = None,
    arrays: Annotated[str | None, typer.Option(metavar="numpy|cupy|torch", help="What your function takes.")] = None,
    data: Annotated[list[str] | None, typer.Option(metavar="ordinary|extreme|sweep", help="Only such data.")] = None,
    bound_factor: Annotated[float, typer.Option(metavar="FACTOR", help="Multiplies every error bound.")] = 1.0,
    save_failures: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep each failure's arrays.")] = None,
    json: reports.JsonOption = None,
    shape: ShapeOption = None,
) -> None:
    """Check every engine and candidate, or your own function, against the float64 references."""
    from pyhipdnn._verification import runs, summary
    from pyhipdnn._verification.own_function import OwnFunction
    from pyhipdnn._verification.selection import Selection
    from pyhipdnn._verification.settings import Settings

    with common.exit_statuses():
        if self_test and any(
            (problems, engine, full, operator, dtype, function, data, bound_factor != 1, save_failures)
        ):
            raise ValueError("--self-test checks the harness itself, and takes only --device, --seed and --json")
        if arrays and not function:
            raise ValueError("--arrays is for your own --function, but none is given")
        reports.check_destinations({"--json": json}, problems or [])
        if self_test:
            report = _self_test(common.device_named(device), seed)
            sections = [summary.of_self_test(report)]
        else:
            own = OwnFunction(_imported(function), arrays, spelling=function) if function is not None else None
            has_model = any(name.lower().endswith(".onnx") for name in problems or ())
            narrow = next((name for name in dtype or () if has_model and name.endswith("16")), None)
            selection = Selection(load(problems, shape, narrow, device) if problems else None, operator, dtype or None)
            settings = Settings.checked(
                engine=engine,
                full=full,
                seed=seed,
                data=data or None,
                bound_factor=bound_factor,
                save_failures=save_failures,
            )
            found = common.device_named(runs.device_for(own, device))
            jobs = selection.jobs(settings, own, found)
            with _progress(len(jobs)) as advance:
                report = runs.run(jobs, found, settings, own, selection, advance)
            sections = [summary.by_candidate(report) if problems else "", summary.summary(report)]
        reports.publish("\n\n".join(filter(None, sections)), json, report.to_json)
    raise typer.Exit(0 if report.passed else common.CHECK_FAILED if report.has_failed else common.MISSING)


def _imported(spelling: str) -> Any:
    """MODULE is also sought in the current directory, or may be the path of a Python file."""
    module, _, name = spelling.rpartition(":")
    if not (module and name):
        raise ValueError(f"--function must be MODULE:NAME, such as my_kernels:relu, not {spelling!r}")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent.absolute() if is_file else Path.cwd()))
    try:
        found = attrgetter(name)(importlib.import_module(Path(module).stem if is_file else module))
    except Exception as error:  # the module is the user's, and may raise anything
        raise ValueError(f"--function {spelling} cannot be loaded: {describe(error)}") from error
    if not callable(found):
        raise ValueError(f"--function {spelling} is a {type(found).__name__}, which cannot be called")
    return found


@contextlib.contextmanager
def _progress(count: int) -> Iterator[Callable[[], None]]:
    from rich import progress

    columns = ("verifying", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=common.messages, redirect_stdout=False) as bar:
        task = bar.add_task("", total=count)
        counter, last_line = itertools.count(1), time.monotonic()

        def advance() -> None:
            nonlocal last_line
            bar.advance(task)
            done = next(counter)
            # A log gets the bar only at the end.
            if time.monotonic() > last_line + 10 and not common.messages.is_terminal:
                last_line = time.monotonic()
                common.tell(f"verified {done} of {count} problems")

        yield advance


def _self_test(device: Device, seed: int) -> "Report":
    from pyhipdnn._verification.runs import make_report
    from pyhipdnn._verification.self_test import self_test

    return make_report(device, seed, list(self_test(device, seed)))
