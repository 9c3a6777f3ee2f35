"""How the harness checks softmax."""

import math
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, relative_error
from pyhipdnn._accuracy.data import LONGEST_LINE_WITH_NAN, NOT_FINITE, signed, tiny_values, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import described, index_of, whole_lines
from pyhipdnn._core.problem import OPERATORS
from pyhipdnn._ops.softmax.problem import SoftmaxProblem


class SoftmaxAccuracy(Accuracy[SoftmaxProblem]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem = self.problem
        value = by_reference(problem, arrays)
        if not problem.is_backward:
            terms = np.abs(value) + problem.is_log  # an error relative to the sum is an absolute one in its logarithm
        elif problem.is_log:
            dy = np.abs(arrays["dy"])
            terms = dy + np.exp(arrays["y"]) * dy.sum(problem.axis, keepdims=True)
        else:
            dy, y = np.abs(arrays["dy"]), np.abs(arrays["y"])
            terms = y * (dy + (dy * y).sum(problem.axis, keepdims=True))
        return [Expected(value, relative_error(problem, allowance) * terms)]

    def splitting(self) -> Splitting:
        return Splitting([axis for axis in range(self.problem.first.rank) if axis != self.problem.axis])

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        problem, shape = self.problem, self.problem.first.shape
        index = index_of(shape, whole_lines(shape, [problem.axis], budget, rng))
        arrays = {name: operand.gather(index) for name, operand in inputs.items()}
        return Sample(problem.replace(**described(problem, arrays), out=None), arrays, index)

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        if name != "y":
            return 2 * signed(count, rng) if name == "x" else signed(count, rng) + 0.5
        shares = rng.uniform(0.1, 2, count) / max(self.problem.first.shape[self.problem.axis], 1)
        return np.log(shares) if self.problem.is_log else shares

    def extreme(self, name: str) -> list[float]:
        problem = self.problem
        is_short = problem.first.shape[problem.axis] <= LONGEST_LINE_WITH_NAN
        if name == "x":  # many of -Inf, as a mask leaves them
            return [*NOT_FINITE, *wide_range(problem.first)] * is_short + [-math.inf] * 200
        return [math.nan] * is_short + [*tiny_values(problem.first), *[-math.inf] * (name == "y" and problem.is_log)]

    def extreme_offset(self, name: str) -> float:
        return 100.0 * (name == "x")  # where exp(x) itself overflows


ACCURACY = {kind: SoftmaxAccuracy for kind in OPERATORS.values() if issubclass(kind, SoftmaxProblem)}
