"""Where cost tables live, and how they are read and extended."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from pyhipdnn._core.errors import warn_once
from pyhipdnn._core.settings import cache_folder, make_private_folder, path_in
from pyhipdnn._costs.rows import MARKER, Fault, Row, decode, encode
from pyhipdnn._costs.shared_files import append_lines, locked

SHIPPED = Path(__file__).with_name("shipped")
_HEAD_BYTES = 1 << 16


class Table:
    """A table's file, which need not exist yet. Only `clear` takes anything out of it."""

    def __init__(self, path: Path) -> None:
        self.path, self._name = path, str(path)
        self._cached: tuple[object, list[Row]] = None, []
        self._warned = False

    def rows(self) -> list[Row]:
        """Oldest first, and the same list for as long as the file is unchanged. Raises OSError."""
        try:
            status = os.stat(self._name)  # noqa: PTH116  (every new shape pays for this)
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
        except (FileNotFoundError, NotADirectoryError):
            stamp = None
        if stamp != self._cached[0]:
            self._cached = stamp, self._read() if stamp else []
        return self._cached[1]

    def read(self) -> tuple[list[Row], list[Fault]]:
        """Oldest first, and the lines that cannot be read."""
        rows, faults = decode(self.path.read_bytes())
        if faults and self.path.is_file():  # perhaps only a row that is being written, so wait for its writer
            with locked(self.path, append=False) as file:
                content = file.read()
            rows, faults = decode(content)
        return sorted(rows, key=lambda row: row.date), faults

    def _read(self) -> list[Row]:
        rows, faults = self.read()
        if faults and not self._warned:
            self._warned = True
            warn_once(f"{self.complaint(rows, faults)}. It is left as it is, and the other rows are used")
        return rows

    def complaint(self, rows: list[Row], faults: list[Fault]) -> str:
        newer = [fault for fault in faults if fault.is_newer]
        state = "has rows from a newer release of pyhipdnn" if newer else "is damaged"
        counts = f"{len(faults)} of its {len(faults) + len(rows)} lines cannot be read"
        return f"the cost table {self.path} {state}: {counts} ({(newer or faults)[0]})"

    def check(self) -> None:
        """Raises ValueError if the file holds something else, as it does after a slip on the command line."""
        if self.path.is_file():
            with self.path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            if MARKER not in head and not (b"{" + MARKER).startswith(head.strip()) and (faults := decode(head)[1]):
                raise ValueError(f"{self.path} is not a cost table ({faults[0]})")

    def keep(self, rows: Sequence[Row]) -> None:
        self.save(rows)

    def save(self, rows: Sequence[Row]) -> None:
        """Appends the rows to the file. Raises OSError, so saving none tests whether it can be written."""
        make_private_folder(self.path.parent)
        with locked(self.path, append=True) as file:
            append_lines(file, map(encode, rows))

    def clear(self) -> bool:
        """Whether there was a file to delete."""
        if found := self.path.is_file():
            self.path.unlink()
        return found


def holds_table(path: Path) -> bool:
    with path.open("rb") as file:
        return MARKER in file.read(_HEAD_BYTES)


class UserTable(Table):
    """The table in the cache folder. Rows that it cannot take last as long as the process."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__(folder / "costs.jsonl" if folder else Path(os.devnull))
        self._unsaved: list[Row] = []

    def rows(self) -> list[Row]:
        try:
            saved = super().rows()
        except OSError as error:
            warn_once(f"the cost table cannot be read: {error}")
            saved = []
        return saved + self._unsaved if self._unsaved else saved

    def check(self) -> None:
        """Whatever this file holds, it is the table."""

    def keep(self, rows: Sequence[Row]) -> None:
        try:
            self.save(rows)
        except OSError as error:
            self._unsaved += rows
            warn_once(f"measurements are kept only until this process ends ({error}); set PYHIPDNN_CACHE_DIR")


_table, _user_table = functools.cache(Table), functools.cache(UserTable)


def user_table() -> UserTable:
    return _user_table_under(path_in("PYHIPDNN_CACHE_DIR") or (os.environ.get("XDG_CACHE_HOME"),))


@functools.cache
def _user_table_under(environment: object) -> UserTable:
    """Finding the cache folder costs more than the rest of a call on a new shape."""
    return _user_table(cache_folder())


@functools.cache
def _shipped(folder: Path, arch: str) -> list[Row]:
    return Table(folder / f"{arch}.jsonl").rows()


def table_at(path: str | os.PathLike[str] | None) -> Table:
    """The table in a named file, or else the user's."""
    users = user_table()
    named = users.path if path is None else Path(path).expanduser().absolute()
    return users if named == users.path else _table(named)


def further_table() -> Table | None:
    return _further_table(name, user_table()) if (name := path_in("PYHIPDNN_TABLE")) else None


@functools.lru_cache(16)
def _further_table(name: str, users: UserTable) -> Table:
    """It is worked out once, for as long as the cache folder stays the same."""
    return table_at(name)


def layers(arch: str) -> list[list[Row]]:
    """The rows of each table that calls consult, in order of precedence. Nothing here stops a call."""
    found = [user_table().rows()]
    if further := further_table():
        try:
            found.append(further.rows())
            if not found[-1]:
                further.path.stat()  # a missing file has no rows either
        except OSError as error:
            warn_once(f"PYHIPDNN_TABLE is ignored: {error}")
    return [*found, _shipped(SHIPPED, arch)]
