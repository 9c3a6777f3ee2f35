"""Checks of your own kernels, for pytest or unittest."""

import contextlib as _contextlib
import tempfile as _tempfile
import typing as _typing
from collections import abc as _abc
from pathlib import Path as _Path

from pyhipdnn._sources import Source as _Source
from pyhipdnn._suites import SUITES as _SUITES
from pyhipdnn._verification import coverage as _coverage
from pyhipdnn._verification import verify as _verify

__all__ = ["assert_verified"]


def assert_verified(
    function: _abc.Callable[..., _typing.Any],
    operator_or_problems: _Source | _abc.Iterable[_Source],
    **verify_options: _typing.Any,
) -> None:
    """Raise AssertionError, with the report, unless `function` keeps the error bounds.

    Give a public function's name, such as `"relu"`, for its built-in cases, or any problems. The options are those of
    `pyhipdnn.verify`. Failures are saved in a new temporary folder, unless `save_failures` names another or is None.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    given = operator_or_problems
    is_name = isinstance(given, str) and (given in _coverage.operator_names() or _is_mistyped_name(given))
    folder = None if "save_failures" in verify_options else _Path(_tempfile.mkdtemp(prefix="pyhipdnn-failures-"))
    options: dict[str, _typing.Any] = {"operator" if is_name else "problems": given, "save_failures": folder}
    try:
        report = _verify(function=function, **options | verify_options)
    finally:
        if folder:
            with _contextlib.suppress(OSError):  # it holds a failure
                folder.rmdir()
    if not report.ok:
        raise AssertionError(str(report))


def _is_mistyped_name(text: str) -> bool:
    return text.isidentifier() and text.lower() not in _SUITES and not _Path(text).exists()
