"""The problems that `verify` runs when it is given none: those of each operator's `cases.py`."""

import difflib
from collections.abc import Iterable

from pyhipdnn._core.activations import ACTIVATIONS
from pyhipdnn._core.problem import OPERATORS, Problem, every_part


def built_in_problems(full: bool) -> list[Problem]:
    lines = [line for cases in every_part("cases") for line in cases.quick()]
    lines += [line for cases in every_part("cases") for line in cases.full()] if full else []
    return list(dict.fromkeys(map(Problem.parse, lines)))


def operator_names() -> list[str]:
    """Those of the public functions."""
    return sorted([*ACTIVATIONS, *(kind.function for kind in OPERATORS.values() if kind.function)])


def of_operator(operator: str, problems: Iterable[Problem]) -> list[Problem]:
    if not isinstance(operator, str):
        raise TypeError(f"operator must be a public function's name, not {operator!r}")
    if operator not in (known := operator_names()):
        close = difflib.get_close_matches(
            {"lrn": "local_response_norm"}.get(operator.lower(), operator[:100].lower()), known
        )
        hint = f"did you mean {' or '.join(close)}?" if close else f"those are {', '.join(known)}"
        raise ValueError(f"operator must be a public function's name, not {operator!r}; {hint}")
    if operator in ACTIVATIONS:
        return [p for p in problems if p.function == "activate" and p.options["activation"].name == operator]
    return [problem for problem in problems if problem.function == operator]
