"""Splits text of any size into numbered lines, in bounded memory."""

import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import TextIO

from pyhipdnn._core.problem import MAX_LINE

MAX_LOG_LINE = 2**20
COMMENT = re.compile(r"\ufeff?\s*+#(?!\d)")  # "#12 " is how container builds prefix their output
_LINE_ENDS = ("\n", "\r")
_CONTINUED = ("\\\n", "\\\r\n")


def numbered_lines(head: str, rest: TextIO) -> Iterator[tuple[int, str, bool]]:
    """Each line's number, its text and whether it is whole, for a stream of which `head` has been read.

    A line past the limit comes in parts that overlap, so no word is lost between them. A backslash joins lines, as in a
    shell. The carriage return of a progress bar ends a line but does not count, so the numbers are those of `grep -n`.
    """
    pieces = itertools.chain(io.StringIO(head, newline=""), iter(functools.partial(rest.readline, MAX_LOG_LINE), ""))
    number, joined, pending, is_whole = 1, 0, "", True
    for piece in pieces:
        line = pending + piece
        if line.endswith(_CONTINUED) and len(line) < MAX_LINE and not COMMENT.match(line):
            pending, joined = line.rstrip("\r\n")[:-1] + " ", joined + 1
        elif line.endswith(_LINE_ENDS):
            yield number, line, is_whole and len(line) <= MAX_LOG_LINE
            number, joined, pending, is_whole = number + joined + (line[-1] == "\n"), 0, "", True
        elif len(line) > MAX_LOG_LINE:
            yield number, line, False
            pending, is_whole = line[-256:], False
        else:
            pending = line
    if pending:
        yield number, pending, is_whole
