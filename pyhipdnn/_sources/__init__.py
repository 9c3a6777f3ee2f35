"""Where problems come from: built-in suites, lines of text, logs and graph files."""

import os
import warnings
from collections.abc import Iterable

from pyhipdnn._core.problem import Problem
from pyhipdnn._sources.models import ModelOptions
from pyhipdnn._sources.reading import Reading, Source

__all__ = ["Reading", "Source", "read", "read_problems"]


def read_problems(sources: Source | Iterable[Source]) -> list[Problem]:
    """The distinct problems, in order."""
    return list(read(sources).problems)


def read(sources: Source | Iterable[Source], device: str | None = None) -> Reading:
    """Bad input is a ValueError, and whatever is left out gives a warning."""
    is_single = isinstance(sources, str | bytes | os.PathLike) or not isinstance(sources, Iterable)
    reading = Reading([sources] if is_single else sources, ModelOptions(device=device))  # type: ignore[list-item, arg-type]
    if reading.errors:
        raise ValueError("\n".join(reading.errors.lines()))
    if reading.unsupported and not reading.problems:
        raise ValueError("\n".join(reading.unsupported.lines()))
    for line in (*reading.unsupported.lines(), *reading.warnings.lines()):
        warnings.warn(line, stacklevel=3)  # past verify or tune, to their caller
    return reading
