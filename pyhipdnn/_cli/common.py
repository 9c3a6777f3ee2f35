"""What the commands share: exit statuses, output and the choice of device."""

import contextlib
import enum
import io
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console

from pyhipdnn._core.errors import NotSupportedError, Unavailable
from pyhipdnn._devices import Device, cpu, find_device

CHECK_FAILED, BAD_INPUT, MISSING = 1, 2, 3

# Text from users' files stays text.
messages = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


class DeviceName(enum.StrEnum):
    cpu = "cpu"
    gpu = "gpu"


DeviceOption = Annotated[DeviceName | None, typer.Option("--device", help="Default: the GPU if there is one.")]


class _Forgiving(io.FileIO):
    def write(self, content: Any, /) -> int:
        with contextlib.suppress(OSError):
            return super().write(content) or len(content)
        return len(content)


def forgive_standard_error() -> None:
    """Progress is not worth the work: a standard error that is closed or full only loses the messages."""
    for descriptor in (1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # or the next file that is opened would get this number, and the messages
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    raw, encoding = _Forgiving(2, "w", closefd=False), getattr(sys.stderr, "encoding", "utf-8")
    sys.stderr = io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)


def _printable(text: str) -> str:
    """`text` with its control characters escaped, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def show(result: object) -> None:
    """To standard output. A reader that leaves early, as `head` does, changes no exit status."""
    try:
        print(_printable(str(result)), flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more as it ends
        if not isinstance(error, BrokenPipeError):
            fail(f"standard output: {error.strerror}", BAD_INPUT)


def tell(message: object) -> None:
    """To standard error."""
    messages.print(_printable(str(message)))


def fail(message: object, status: int) -> NoReturn:
    tell(f"pyhipdnn: {message}")
    raise typer.Exit(status)


def device_named(name: str | None) -> Device:
    """Says so if it falls back, or a broken GPU set-up would pass `verify` unnoticed."""
    try:
        return find_device(name or "gpu")
    except Unavailable as error:
        if name:
            raise
        tell(f"pyhipdnn: using the CPU, because {error}")
        return cpu()


@contextlib.contextmanager
def exit_statuses() -> Iterator[None]:
    """Turns the library's errors into one message and the documented exit status."""
    try:
        yield
    except (Unavailable, NotSupportedError) as error:
        fail(error, MISSING)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else error, BAD_INPUT)
    except (ValueError, MemoryError) as error:
        fail(error, BAD_INPUT)
