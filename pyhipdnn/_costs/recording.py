"""PYHIPDNN_RECORD: a file that collects each distinct problem of a program, from all of its processes."""

import codecs
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pyhipdnn._core.errors import warn_once
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.settings import path_in
from pyhipdnn._costs.shared_files import append_lines, locked


@dataclass
class _Seen:
    lines: set[bytes] = field(default_factory=set)
    nbytes: int = 0


_seen: defaultdict[str, _Seen] = defaultdict(_Seen)


def record(problem: Problem) -> None:
    if not (name := path_in("PYHIPDNN_RECORD")):
        return
    line, seen = str(problem).encode(), _seen[name]
    if line in seen.lines:
        return
    try:
        with locked(Path(name), append=True) as file:
            file.seek(seen.nbytes)
            seen.lines.update(other.removeprefix(codecs.BOM_UTF8).strip() for other in file)
            if line not in seen.lines:
                append_lines(file, [line])
                seen.lines.add(line)
            seen.nbytes = file.seek(0, os.SEEK_END)
    except OSError as error:
        warn_once(f"problems are not recorded, because PYHIPDNN_RECORD cannot be written: {error}")
