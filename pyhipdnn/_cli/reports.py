"""A command's result as text, and as the files that `--json`, `--report` and `--csv` name."""

import contextlib
import os
import stat
import uuid
from collections.abc import Callable, Iterable, Mapping
from json import dumps, loads
from pathlib import Path
from typing import Annotated

import typer

from pyhipdnn._cli.common import show
from pyhipdnn._costs.tables import further_table, holds_table, table_at
from pyhipdnn._sources.reading import holds_graph

_STANDARD_OUTPUT = Path("-")

JsonOption = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Also write the result as JSON; - prints only that.")
]


def check_destinations(files: Mapping[str, Path | None], sources: Iterable[str], table: Path | None = None) -> None:
    """Refuses, before a long run, a file that could not be written after it, or that is named by a slip."""
    tables = filter(None, [table_at(table), table_at(None), further_table()])
    taken = {os.path.realpath(source): "an input" for source in sources if "\0" not in source}
    taken |= {os.path.realpath(each.path): "a cost table" for each in tables}
    for option, path in files.items():
        if path == _STANDARD_OUTPUT and option != "--json":
            raise ValueError(f"{option} takes a file; for the standard output, name /dev/stdout")
        if path is None or path == _STANDARD_OUTPUT or (_is_stream(path) and not path.is_dir()):
            continue
        place = path.resolve()
        if place.is_dir() or not all(os.access(part, os.W_OK) for part in (place.parent, *[place] * place.exists())):
            raise ValueError(f"cannot write to {path}")
        held = place.exists() and ("a cost table" if holds_table(place) else holds_graph(place) and "a graph")
        if content := taken.get(str(place), held):
            raise ValueError(f"{option} {path} would overwrite {content}; {option} takes the file to write to")
        taken[str(place)] = f"the file of {option}"


def publish(
    text: str, json: Path | None, to_json: Callable[[], str], *others: tuple[Path | None, Callable[[], str]]
) -> None:
    """Each of `others` is a further file and its content. One that fails keeps none of the rest from being written."""
    with contextlib.ExitStack() as outputs:
        for path, content in reversed([(json, to_json), *others]):
            if path and path != _STANDARD_OUTPUT:
                outputs.callback(write, path, content().encode(errors="backslashreplace"))
        # Escaped as JSON, since an escape meant for the terminal would not parse.
        show(dumps(loads(to_json()), indent=2) if json == _STANDARD_OUTPUT else text)


def _open_as(path: Path) -> int | None:
    """The descriptor of standard output or error, if the shell has pointed it at this file."""
    with contextlib.suppress(OSError):
        return next((number for number in (1, 2) if os.path.samestat(path.stat(), os.fstat(number))), None)
    return None


def _is_stream(path: Path) -> bool:
    """Such a file is added to, and never replaced."""
    is_descriptor = str(path.absolute()).startswith(("/dev/fd/", "/proc/"))
    return path.exists() and (is_descriptor or not path.is_file() or _open_as(path) is not None)


def write(path: Path, content: bytes) -> None:
    try:
        if _is_stream(path):
            number = _open_as(path)
            with contextlib.suppress(BrokenPipeError), open(number or path, "ab", closefd=not number) as stream:
                stream.write(content)
        else:
            _replace(path.resolve(), content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _replace(path: Path, content: bytes) -> None:
    """Writes all of it or leaves the file as it was. Nobody gains the right to read it."""
    partial, old = path.with_name(f".{uuid.uuid4().hex}.partial"), path.stat() if path.exists() else None
    try:
        partial.touch(0o600 if old else 0o666)
        partial.write_bytes(content)
        if old:
            with contextlib.suppress(
                PermissionError
            ):  # it then stays private, since another group would get to read it
                os.chown(partial, -1, old.st_gid)
                partial.chmod(stat.S_IMODE(old.st_mode))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
