"""Text files to which many processes append lines, and which none rewrites."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def locked(path: Path, *, append: bool) -> Iterator[BinaryIO]:
    """The open file, with no other writer at work. The system releases the lock of a killed process."""
    if append and path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file")
    with path.open("a+b" if append else "rb") as file, contextlib.ExitStack() as stack:
        # Where there are no locks, appending alone keeps the writers of one machine apart.
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX if append else fcntl.LOCK_SH)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would not do, had a thread forked meanwhile
        yield file


def append_lines(file: BinaryIO, lines: Iterable[bytes]) -> None:
    """Adds all the lines or none, since part of a line may read as another. They start on a line of their own."""
    content, size = b"".join(line + b"\n" for line in lines), file.seek(0, os.SEEK_END)
    if content and size:
        file.seek(size - 1)
        if file.read(1) != b"\n":
            content = b"\n" + content
    try:
        while content:  # past the buffer, which would write its rest when the file is closed
            content = content[os.write(file.fileno(), content) :]
    except OSError as error:
        os.ftruncate(file.fileno(), size)
        raise OSError(error.errno, error.strerror, file.name) from None
