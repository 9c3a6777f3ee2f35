"""The cost model: each engine's own estimate, corrected by how such estimates fared on similar problems."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._costs.rows import Row, engine_of

MOST_EXAMPLES = 8


class Neighbourhood(NamedTuple):
    """Problems are similar if they share one. That costs one look-up, however large the tables are."""

    operator: str
    tags: tuple[str, ...]
    magnitudes: tuple[int, ...]
    """Each size's power of 4."""

    @classmethod
    def of(cls, operator: str, features: Features | Row) -> "Neighbourhood":
        return cls(operator, features.tags, tuple([size.bit_length() // 2 for size in features.sizes]))


class Model:
    def __init__(self, rows: Iterable[Row]) -> None:
        """Takes at most one row for each problem, the most trusted first."""
        self._examples: dict[Neighbourhood, list[Row]] = {}
        self._factors: dict[Neighbourhood, dict[str, float]] = {}
        for row in rows:
            examples = self._examples.setdefault(Neighbourhood.of(row.operator, row), [])
            if len(examples) < MOST_EXAMPLES:
                examples.append(row)
        self._operators = {neighbourhood.operator for neighbourhood in self._examples}

    def factors(self, problem: Problem, candidates: Sequence[str]) -> list[float]:
        """What to multiply each candidate's estimate by: 1 where no similar problem was measured."""
        here = problem.operator in self._operators and Neighbourhood.of(problem.operator, problem.features())
        if not here or here not in self._examples:
            return [1.0] * len(candidates)
        known = self._factors.get(here) or self._factors.setdefault(here, _mean_ratios(self._examples[here]))
        return [known.get(name) or known.get(engine_of(name), 1.0) for name in candidates]


def _mean_ratios(rows: Iterable[Row]) -> dict[str, float]:
    """Of time to estimate, for each candidate and for each engine as a whole."""
    logarithms = defaultdict(list)
    for row in rows:
        for name, measurement in row.measurements.items():
            if measurement.us:
                for key in (name, engine_of(name)):
                    logarithms[key].append(math.log(measurement.us / measurement.estimate_us))
    return {key: math.exp(sum(values) / len(values)) for key, values in logarithms.items()}
