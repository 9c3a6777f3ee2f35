"""How a translator is declared."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Translator(NamedTuple):
    function: Callable[..., Any]
    """Takes a StepBuilder and the node's inputs. Returns a view or a NumPy array, or a list of results."""
    known: tuple[int, ...]
    """The inputs that it needs as NumPy arrays. All others come as views, or as None if they are left out."""
    results: int
    only: dict[str, tuple[Any, ...]]
    """The values that these attributes may have."""


TRANSLATORS: dict[str, Translator] = {}


def translates(
    operator: str, *, known: tuple[int, ...] = (), results: int = 1, **only: tuple[Any, ...]
) -> Callable[[F], F]:
    def register(function: F) -> F:
        TRANSLATORS[operator] = Translator(function, known, results, only)
        return function

    return register
