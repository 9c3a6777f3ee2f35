"""How the harness checks pointwise programs. Each step has its own error, and passes on that of its arguments."""

import itertools
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import RELATIVE, ulp
from pyhipdnn._accuracy.data import NOT_FINITE, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import sample_elements
from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn.reference.steps import OPERATIONS

_ROUNDED_ONCE = ("add", "add_square", "sub", "mul", "div", "sqrt", "reciprocal")
_APPROXIMATED = ("exp", "log", "rsqrt", "erf", "sin", "tan")
"""All others are exact."""


class PointwiseAccuracy(Accuracy[Pointwise]):
    HAS_UNDEFINED_RESULTS = True

    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        known, nothing = dict[object, Expected](), np.zeros(arrays["a"].shape)
        known |= {name: Expected(array, nothing) for name, array in arrays.items()}
        for number, (name, *arguments) in enumerate(self.problem.steps):
            given = [known.get(a) or Expected(self._rounded(nothing + a), nothing) for a in arguments]
            result = known[f"t{number}"] = self._step(name, given)
        return [result]

    def _rounded(self, values: Floats) -> Floats:
        return values.astype(self.problem.compute_dtype).astype(np.float64)

    def _step(self, name: str, given: list[Expected]) -> Expected:
        operation, dtype = OPERATIONS[name], self.problem.compute_dtype
        value = np.asarray(operation(*(argument.value for argument in given)), np.float64)
        value = np.where(np.isinf(self._rounded(value)), self._rounded(value), value)
        error = ulp(value, dtype) * (name in _ROUNDED_ONCE) * 2
        if name in _APPROXIMATED:
            error = RELATIVE[dtype] * np.abs(value) + np.finfo(dtype).smallest_normal
        moves = [(0, -1, 1) if argument.error.any() else (0,) for argument in given]
        passed_on = np.zeros(value.shape)
        for signs in list(itertools.product(*moves))[1:]:
            moved = (np.where(sign, a.value + sign * a.error, a.value) for sign, a in zip(signs, given, strict=True))
            passed_on = np.fmax(passed_on, np.abs(operation(*moved) - value))
        return Expected(value, np.where(np.isfinite(value), error + passed_on, 0))

    def splitting(self) -> Splitting:
        return Splitting(range(self.problem.a.rank))

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        return sample_elements(self.problem, inputs, budget, rng)

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        values = 2 * signed(count, rng)
        return np.where(rng.random(count) < 0.3, values.round(), values)  # with ties and zeros, for the comparisons

    def extreme(self, name: str) -> list[float]:
        return [*NOT_FINITE, *wide_range(getattr(self.problem, name)), 1 + 2**-10, 2.0**23 - 0.5, 355.0]

    def swept_input(self) -> str:
        return "a"


ACCURACY = {Pointwise: PointwiseAccuracy}
