"""How the harness checks reductions."""

import math
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, relative_error
from pyhipdnn._accuracy.data import LONGEST_LINE_WITH_NAN, NOT_FINITE, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import described, index_of, whole_lines
from pyhipdnn._ops.reduce.problem import Reduce


class ReductionAccuracy(Accuracy[Reduce]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, value = self.problem, by_reference(self.problem, arrays)
        if problem.mode in ("min", "max", "amax"):  # they only select, so they must be exact
            return [Expected(value, np.zeros(value.shape))]
        terms = by_reference(problem, {"x": np.abs(arrays["x"])})
        return [Expected(value, relative_error(problem, allowance) * terms)]

    def splitting(self) -> Splitting:
        return Splitting([axis for axis in range(self.problem.x.rank) if axis not in self.problem.axis])

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        problem = self.problem
        chosen = whole_lines(problem.x.shape, problem.axis, budget, rng)
        arrays = {"x": inputs["x"].gather(index_of(problem.x.shape, chosen))}
        out = described(problem, {"out": by_reference(problem, arrays)})
        return Sample(problem.replace(**described(problem, arrays), **out), arrays, index_of(problem.out.shape, chosen))

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        if self.problem.mode.startswith("mul"):  # so near 1 that a long product stays in range
            return np.copysign(np.exp(signed(count, rng) / math.sqrt(self.problem.terms or 1)), signed(count, rng))
        return signed(count, rng) + 0.25

    def extreme(self, name: str) -> list[float]:
        if self.problem.terms > LONGEST_LINE_WITH_NAN:
            return [0.0]
        return [*NOT_FINITE, *([0.0, 300.0] if self.problem.mode.startswith("mul") else wide_range(self.problem.x))]


ACCURACY = {Reduce: ReductionAccuracy}
