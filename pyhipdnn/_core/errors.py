"""The package's own exceptions and warnings."""

import warnings


class NotSupportedError(Exception):
    """No engine can run the call. The message gives each engine's reason."""

    __module__ = "pyhipdnn"


class Declined(Exception):
    """An engine's or a candidate's reason for not running a problem."""


class Unavailable(Declined):
    """A device, compiler or vendor library is missing or broken, whatever the problem."""


class FallbackWarning(RuntimeWarning):
    """Work goes on in a slower or less exact way, because something is missing or damaged."""


_warned: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, FallbackWarning, stacklevel=2)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}"
