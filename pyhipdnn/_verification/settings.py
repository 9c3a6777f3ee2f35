"""What the caller of a verification has chosen, once it is checked."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from pyhipdnn._accuracy.data import Data
from pyhipdnn._core import checks
from pyhipdnn._planning.choice import named_engines

KINDS_OF_DATA: tuple[Data, ...] = get_args(Data)


@dataclass(frozen=True, kw_only=True)
class Settings:
    engine: str | None = None
    full: bool = False
    seed: int = 0
    data: tuple[str, ...] = KINDS_OF_DATA
    bound_factor: float = 1.0
    save_failures: Path | None = None

    @classmethod
    def checked(
        cls,
        *,
        engine: str | None,
        full: bool,
        seed: int,
        data: str | Iterable[str] | None,
        bound_factor: float,
        save_failures: str | os.PathLike[str] | None,
    ) -> "Settings":
        """It makes the folder for failures."""
        named_engines(engine)
        kinds = names("data", data, KINDS_OF_DATA)
        if (factor := checks.real("bound_factor", bound_factor)) <= 0:
            raise ValueError(f"bound_factor must be positive, not {factor}")
        seed, full = checks.integer("seed", seed, 0, 2**64), checks.flag("full", full)
        if kinds == ("sweep",) and not full:
            raise ValueError("data 'sweep' comes only with full")
        if folder := None if save_failures is None else Path(save_failures).expanduser().absolute():
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise ValueError(f"cannot write to {folder}")
        return cls(engine=engine, full=full, seed=seed, data=kinds, bound_factor=factor, save_failures=folder)


def names(argument: str, given: str | Iterable[str] | None, choices: tuple[str, ...]) -> tuple[str, ...]:
    """One of the choices or several, or by default all."""
    if given is None:
        return choices
    entries = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    if not (chosen := {checks.choice(argument, entry, choices) for entry in entries}):
        raise ValueError(f"{argument} must name at least one of {', '.join(choices)}")
    return tuple(choice for choice in choices if choice in chosen)
