"""How the harness checks PReLU."""

import math
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import all_results, relative_error
from pyhipdnn._accuracy.data import NOT_FINITE, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import described, index_of, keep_only, whole_lines
from pyhipdnn._ops.prelu.problem import PReLU, PReLUBackward, PReLUProblem


class PReLUAccuracy(Accuracy[PReLUProblem]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        values = all_results(self.problem, arrays)
        terms = all_results(self.problem, arrays | {"dy": np.abs(arrays["dy"])}) if "dy" in arrays else values
        relative = relative_error(self.problem, allowance)
        return [Expected(value, relative * np.abs(term)) for value, term in zip(values, terms, strict=True)]

    def splitting(self) -> Splitting:
        axes = [axis for axis in range(self.problem.x.rank) if axis != self.problem.channel_axis]
        return Splitting(axes if isinstance(self.problem, PReLU) else (), ["weight"])

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        """Some points with all their channels. `dy` becomes 0 elsewhere, since a slope's gradient sums over all."""
        problem, shape = self.problem, self.problem.x.shape
        index = index_of(shape, whole_lines(shape, [] if problem.is_shared else [problem.channel_axis], budget, rng))
        if "dy" in inputs:
            keep_only(inputs["dy"], index)
        slopes = index_of(problem.weight.shape, {})
        arrays = {name: operand.gather(slopes if name == "weight" else index) for name, operand in inputs.items()}
        small = problem.replace(**dict.fromkeys(problem.OUTPUTS), **described(problem, arrays))
        return Sample(small, arrays, index, further_places=[slopes])

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        return signed(count, rng)

    def extreme(self, name: str) -> list[float]:
        return {"x": [*NOT_FINITE, *wide_range(self.problem.x)], "dy": [math.nan]}.get(name, [])


ACCURACY = dict.fromkeys((PReLU, PReLUBackward), PReLUAccuracy)
