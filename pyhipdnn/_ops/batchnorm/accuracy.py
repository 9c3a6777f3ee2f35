"""How the harness checks batch norm and sums."""

from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, magnitudes, relative_error
from pyhipdnn._accuracy.data import NOT_FINITE, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import sample_elements
from pyhipdnn._ops.activation.bounds import addends, after_activation
from pyhipdnn._ops.batchnorm.problem import Add, BatchNorm

_PER_CHANNEL = ("mean", "var", "weight", "bias", "inv_std")


class AffineAccuracy(Accuracy[BatchNorm | Add]):
    POSITIVE = ("var", "inv_std")

    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, x = self.problem, arrays["x"]
        added = addends(arrays, problem.options.get("channel_axis", 1), x)
        if isinstance(problem, Add):
            value, scaled = sum(added, x), x
        else:  # `x - mean` is one factor, so a kernel that folds the mean into the bias and cancels does not pass
            value = by_reference(problem, arrays, activation=None)
            scaled = by_reference(problem, arrays, activation=None, bias=None, residual=None)
        error = relative_error(problem, allowance) * magnitudes([scaled, *added])
        return [after_activation(problem, Expected(value, error), allowance)]

    def splitting(self) -> Splitting:
        channels = self.problem.options.get("channel_axis", 1)
        return Splitting([axis for axis in range(self.problem.x.rank) if axis != channels], _PER_CHANNEL)

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        return sample_elements(self.problem, inputs, budget, rng, _PER_CHANNEL)

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        return np.exp2(rng.uniform(-5, 2, count)) if name in self.POSITIVE else signed(count, rng)

    def extreme(self, name: str) -> list[float]:
        if name in ("x", "residual"):
            return [*NOT_FINITE, *wide_range(self.problem.x)]
        return {"mean": [1e4, -300.0], "var": [1e-4, 1e4], "weight": [0.0]}.get(name, [])


ACCURACY = dict.fromkeys((BatchNorm, Add), AffineAccuracy)
