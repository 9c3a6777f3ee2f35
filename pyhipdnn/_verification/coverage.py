"""The problems that `verify` runs when it is given none: those of each operator's `cases.py`."""

from pyhipdnn._core.problem import Problem, every_part


def built_in_problems(full: bool) -> list[Problem]:
    lines = [line for cases in every_part("cases") for line in cases.quick()]
    lines += [line for cases in every_part("cases") for line in cases.full()] if full else []
    return list(dict.fromkeys(map(Problem.parse, lines)))
