"""How the harness checks products."""

import math
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Effort, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, listed
from pyhipdnn._accuracy.data import NOT_FINITE, signed, tiny_values
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.products import product_error
from pyhipdnn._accuracy.samples import described, index_of, keep_only, subset, whole_lines
from pyhipdnn._ops.activation.bounds import addends, after_activation
from pyhipdnn._ops.linear.problem import Linear, LinearBackward, MatMul, Multiplication

_SAMPLED_COLUMNS = 24


class ProductAccuracy(Accuracy[Multiplication]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, plain = self.problem, {"activation": None} if isinstance(self.problem, Linear) else {}
        factors = {name: arrays[name] for name in problem.INPUTS[: problem.POSITIONAL]}
        values = listed(by_reference(problem, factors, **plain))
        terms = listed(by_reference(problem, {name: np.abs(array) for name, array in factors.items()}, **plain))
        added = addends(arrays, values[0].ndim - 1, values[0])
        errors = (product_error(problem, *pair, added, allowance) for pair in zip(values, terms, strict=True))
        results = (Expected(sum(added, value), error) for value, error in zip(values, errors, strict=True))
        return [after_activation(problem, result, allowance) for result in results]

    def splitting(self) -> Splitting:
        return Splitting(range(self.problem.out.rank - 1) if isinstance(self.problem, Linear) else (), ("w", "bias"))

    def is_large(self, effort: Effort) -> bool:
        return self.problem.flops > effort.flops or super().is_large(effort)

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        """Some rows and columns of the result. `dy` becomes 0 in the other rows, since `dw` sums over all."""
        problem, last = self.problem, self.problem.out.rank - 1
        rows = whole_lines(problem.first.shape, [last], budget, rng)
        columns = subset(problem.out.shape[last], _SAMPLED_COLUMNS, rng)
        of_result, batch = rows | {last: columns}, {axis: at for axis, at in rows.items() if axis < last - 1}
        chosen = {"x": rows, "a": rows, "dy": rows, "b": batch | {last: columns}, "w": {0: columns}}
        chosen |= {"bias": {0: columns}, "residual": of_result, "out": of_result, "dbias": {}}
        if isinstance(problem, LinearBackward):
            chosen |= {"x": of_result, "w": {1: columns}, "dw": {1: columns}}
        names = (*inputs, *problem.OUTPUTS)
        places = {name: index_of(getattr(problem, name).shape, chosen[name]) for name in names}
        if "dy" in inputs:
            keep_only(inputs["dy"], places["dy"])
        arrays = {name: operand.gather(places[name]) for name, operand in inputs.items()}
        small = problem.replace(**dict.fromkeys(problem.OUTPUTS), **described(problem, arrays))
        return Sample(small, arrays, places["out"], further_places=[places[name] for name in problem.OUTPUTS[1:]])

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        towards_one = max(1 / math.sqrt(self.problem.sizes[2] or 1), 2**-6)  # where activations bend
        return signed(count, rng) * (towards_one if name in ("w", "b") else 1)

    def extreme(self, name: str) -> list[float]:
        return [*NOT_FINITE, *tiny_values(self.problem.first), -300.0] if name in ("x", "a", "residual") else []


ACCURACY = dict.fromkeys((Linear, LinearBackward, MatMul), ProductAccuracy)
