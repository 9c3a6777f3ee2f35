"""One pass over the sources of problems, which keeps account of everything that it leaves out."""

import difflib
import functools
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._sources import statements
from pyhipdnn._sources.lines import MAX_LOG_LINE, numbered_lines
from pyhipdnn._sources.models import ModelOptions, ModelSource, read_model_source
from pyhipdnn._sources.statements import Statement
from pyhipdnn._sources.tally import Place, Tally
from pyhipdnn._suites import SUITES, suite

Source = str | os.PathLike[str] | Problem

MAX_PROBLEMS = 200_000
_HEAD = 2**16
_WRAPPED = (
    "flags without a command; if they continue the line above, end it with \\",
    "fields without a problem; if they continue the line above, end it with \\",
)
_UTF_16 = re.compile(r"(?:[ -~]\0){8}")
_GRAPH_KEY = re.compile(r'"(?:nodes|tensors)"\s*+:\s*+\[\s*+[{\]]')


class _Meaning(NamedTuple):
    """Of one statement."""

    problems: Sequence[Problem] = ()
    notes: Sequence[tuple[Tally, str]] = ()


class _TooMany(Exception):
    pass


class Reading:
    """The distinct problems of some sources, in order, and what was wrong, unsupported or doubtful in them."""

    def __init__(self, sources: Iterable[Source], options: ModelOptions = ModelOptions()) -> None:  # noqa: B008
        self.models: list[ModelSource] = []
        self._options = options
        self.problems: Counter[Problem] = Counter()
        """With how often each is named."""
        self.errors, self.unsupported, self.warnings = Tally("error"), Tally("not supported"), Tally("warning")
        self._unread = Tally("warning")
        # A log repeats a few hundred commands. Most repeats cost one look-up; those that end in a timestamp, two.
        self._meaning_of = functools.lru_cache(2**11)(self._trim_and_take)
        self._meaning_of_trimmed = functools.lru_cache(2**15)(self._take)
        empty = [name for source in sources if (name := self._read_source(source))]
        for name in options.shapes.keys() - {name for each in self.models for name in each.inputs}:
            self.errors.add(("--shape", 0), f"no model that could be read has an input {name!r}")
        for name in empty:
            for tally in (self.warnings, self._unread) if self.problems or self.unsupported else (self.errors,):
                tally.add(
                    (name, 0), "holds no problem in the one-line form, no MIOpenDriver command and no hipDNN graph"
                )

    @property
    def left_out(self) -> list[str]:
        """The work that the sources name, or may name, and `problems` lacks."""
        return [*self.unsupported.lines(), *self._unread.lines()]

    def _read_source(self, source: Source) -> str | None:
        """Returns the source's name if it holds nothing that we recognise."""
        if isinstance(source, Problem):
            self.problems[source] += 1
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
        if name.lower().endswith(".onnx") and (os.path.exists(name) or name.split() == [name]):  # noqa: PTH110
            self.models.append(read_model_source(name, self._options))
            self._keep(self.models[-1].problems().elements())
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
        has_statements = False
        waiting: tuple[Statement, Place, str] | None = None  # until the next line shows that it is whole
        for number, raw, is_whole in numbered_lines(head, rest):
            place, line = (name, number if numbered else 0), statements.without_terminal_codes(raw)
            if not (found := statements.find(line)) and line.isspace():
                continue
            if waiting and not found and statements.continues(line, waiting[0], waiting[2]):
                self.errors.add(place, _WRAPPED[waiting[0].kind == "problem"])
            elif waiting:
                self._count(*waiting[:2])
            waiting = None
            if "\0" in line and _UTF_16.search(line):
                self.errors.add(place, "this part is UTF-16, and the file before it UTF-8; convert the parts to UTF-8")
            elif found and not is_whole:
                self.errors.add(place, f"a line that holds a problem has at most {MAX_LOG_LINE:,} characters")
                has_statements = True
            else:
                for statement in filter(self._meaning_of, found):
                    if waiting:
                        self._count(*waiting[:2])
                    has_statements, waiting = True, (statement, place, line)
        if waiting:
            self._count(*waiting[:2])
        return has_statements

    def _count(self, statement: Statement, place: Place) -> None:
        problems, notes = self._meaning_of(statement) or _Meaning()
        self._keep(problems)
        for tally, message in notes:
            tally.add(place, message)

    def _trim_and_take(self, statement: Statement) -> _Meaning | None:
        """None if it turns out to be other output."""
        try:
            trimmed, warnings = statements.trim(statement)
        except ValueError as error:
            return _Meaning(notes=[(self.errors, str(error))])
        if not trimmed:
            notes = [(tally, warning) for warning in warnings for tally in (self.warnings, self._unread)]
            return _Meaning(notes=notes) if notes else None
        problems, own = self._meaning_of_trimmed(trimmed)
        return _Meaning(problems, [*((self.warnings, warning) for warning in warnings), *own])

    def _take(self, statement: Statement) -> _Meaning:
        try:
            problems, warnings = statements.read(statement)
        except NotSupportedError as error:
            return _Meaning(notes=[(self.unsupported, str(error))])
        except ValueError as error:
            return _Meaning(notes=[(self.errors, str(error))])
        return _Meaning(problems, [(self.warnings, warning) for warning in warnings])

    def _keep(self, problems: Iterable[Problem]) -> None:
        self.problems.update(problems)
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
