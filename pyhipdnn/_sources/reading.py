"""One pass over the sources of problems, which keeps account of everything that it leaves out."""

import difflib
import functools
import io
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, TextIO

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._sources import statements
from pyhipdnn._sources.lines import MAX_LOG_LINE, numbered_lines
from pyhipdnn._sources.statements import Statement
from pyhipdnn._sources.tally import Tally
from pyhipdnn._suites import SUITES, suite

Source = str | os.PathLike[str] | Problem
_Notes = list[tuple[Tally, str]]

MAX_PROBLEMS = 200_000
_HEAD = 2**16
_GRAPH_KEY = re.compile(r'"(?:nodes|tensors)"\s*+:\s*+\[\s*+[{\]]')


class _TooMany(Exception):
    pass


class Reading:
    """The distinct problems of some sources, in order, and what was wrong, unsupported or doubtful in them."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.problems: dict[Problem, None] = {}
        self.errors, self.unsupported, self.warnings = Tally("error"), Tally("not supported"), Tally("warning")
        # A log repeats a few hundred commands. Most repeats cost one look-up; those that end in a timestamp, two.
        self._notes_on = functools.lru_cache(2**11)(self._trim_and_take)
        self._notes_on_trimmed = functools.lru_cache(2**15)(self._take)
        empty = [name for source in sources if (name := self._read_source(source))]
        for name in empty:
            (self.warnings if self.problems or self.unsupported else self.errors).add(
                (name, 0), "holds no problem in the one-line form, no MIOpenDriver command and no hipDNN graph"
            )

    def _read_source(self, source: Source) -> str | None:
        """Returns the source's name if it holds nothing that we recognise."""
        if isinstance(source, Problem):
            self.problems[source] = None
            return None
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"a source of problems is a string, a path or a Problem, not {type(source).__name__}")
        name = "<stdin>" if source == "-" else os.fspath(source) or "''"
        try:
            return None if self._read_named(source, name) else name
        except NotSupportedError as error:
            self.unsupported.add((name, 0), str(error))
        except OSError as error:
            self.errors.add((name, 0), f"cannot be read: {error.strerror or error}")
        except ValueError as error:
            self.errors.add((name, 0), str(error))
        except _TooMany:
            self.errors.add((name, 0), f"more than {MAX_PROBLEMS:,} distinct problems; split the input")
        return None

    def _read_named(self, source: str | os.PathLike[str], name: str) -> bool:
        if source == "-":
            return self._read_file(sys.stdin.buffer, name)
        if isinstance(source, str) and (network := source.lower()) in SUITES:
            if os.path.isfile(source):  # noqa: PTH113
                self.warnings.add((name, 0), f"this is the built-in suite; write ./{name} for the file")
            self._keep(suite(network))
            return True
        # Unlike pathlib, os.path answers False for text that is too long to be a path.
        if not isinstance(source, str) or os.path.exists(source):  # noqa: PTH110
            with Path(source).open("rb") as file:
                return self._read_file(file, name)
        is_one_line = "\n" not in source.strip()
        if self._read_text(source, io.StringIO(), repr(source) if is_one_line else "<text>", numbered=not is_one_line):
            return True
        raise ValueError(_not_found(source))

    def _read_file(self, file: BinaryIO, name: str) -> bool:
        stream = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")
        try:
            head = stream.read(_HEAD) + stream.readline(_HEAD)
            if "\0" in head[:1024]:
                raise ValueError("not UTF-8 text: it is binary, compressed or UTF-16")
            return self._read_text(head, stream, name)
        finally:
            stream.detach()  # standard input stays open

    def _read_text(self, head: str, rest: TextIO, name: str, *, numbered: bool = True) -> bool:
        is_like_a_graph = _GRAPH_KEY.search(head)
        if is_like_a_graph and head.lstrip("\ufeff \t\r\n").startswith("{"):
            from pyhipdnn.graph._hipdnn_json import MAX_JSON_BYTES
            from pyhipdnn.graph._lowering import problems_of_json

            self._keep(problems_of_json(head + rest.read(MAX_JSON_BYTES)))  # any more than that is refused
            return True
        has_statements = self._read_lines(head, rest, name, numbered=numbered)
        if is_like_a_graph and not has_statements:
            raise ValueError("a hipDNN graph is one JSON object, with nothing before its first {")
        return has_statements

    def _read_lines(self, head: str, rest: TextIO, name: str, *, numbered: bool) -> bool:
        has_statements = follows_command = False
        for number, line, is_whole in numbered_lines(head, rest):
            place = (name, number if numbered else 0)
            found = statements.find(line)
            if found and not is_whole:
                self.errors.add(place, f"a line that holds a problem has at most {MAX_LOG_LINE:,} characters")
                has_statements = True
                continue
            if follows_command and not found and statements.is_continuation(line):
                self.errors.add(place, "flags without a command; if they continue the line above, end it with \\")
            follows_command = False
            for statement in found:
                if (notes := self._notes_on(statement)) is not None:
                    has_statements, follows_command = True, statement.kind != "problem"
                    for tally, message in notes:
                        tally.add(place, message)
        return has_statements

    def _trim_and_take(self, statement: Statement) -> _Notes | None:
        """None if it turns out to be other output."""
        try:
            trimmed, warnings = statements.trim(statement)
        except ValueError as error:
            return [(self.errors, str(error))]
        notes = [(self.warnings, warning) for warning in warnings]
        return notes + self._notes_on_trimmed(trimmed) if trimmed else notes or None

    def _take(self, statement: Statement) -> _Notes:
        try:
            problems, warnings = statements.read(statement)
        except NotSupportedError as error:
            return [(self.unsupported, str(error))]
        except ValueError as error:
            return [(self.errors, str(error))]
        self._keep(problems)
        return [(self.warnings, warning) for warning in warnings]

    def _keep(self, problems: Iterable[Problem]) -> None:
        self.problems.update(dict.fromkeys(problems))
        if len(self.problems) > MAX_PROBLEMS:
            raise _TooMany


def holds_graph(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(_GRAPH_KEY.search(file.read(_HEAD)))


def _not_found(text: str) -> str:
    if close := difflib.get_close_matches(text[:100].lower(), SUITES, n=1):
        return f"no such file or suite; did you mean {close[0]}?"
    return (
        f"no such file or suite ({', '.join(SUITES)}), and no problem or MIOpenDriver command; "
        "those go in quotes, as in 'lrn x=f32:8x96x55x55 size=5'"
    )
