"""How the harness checks convolution."""

import math
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Effort, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference
from pyhipdnn._accuracy.data import NOT_FINITE, huge_value, signed, tiny_values
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.products import product_error
from pyhipdnn._ops.activation.bounds import addends, after_activation
from pyhipdnn._ops.conv import samples
from pyhipdnn._ops.conv.problem import Conv, ConvBackwardData, ConvBackwardWeight, Convolution, ConvTranspose

TRANSFORM = {"float16": 2.0**-5, "bfloat16": 2.0**-5, "float32": 1e-3, "float64": 1e-11}
"""Times the size of a typical output."""


class ConvolutionAccuracy(Accuracy[Convolution]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, first = self.problem, self.problem.first
        factors = {name: arrays[name] for name in problem.INPUTS[:2]}
        linear = {"activation": None} if "activation" in problem.OPTIONS else {}
        value = by_reference(problem, factors, **linear)
        terms = by_reference(problem, {name: np.abs(array) for name, array in factors.items()}, **linear)
        added = addends(arrays, problem.channel_axis - (problem.filters.rank - first.rank), value)
        error = product_error(problem, value, terms, added, allowance)
        if allowance.transforms or allowance.rounds_partial_sums:  # both err in proportion to a typical output
            sizes = (np.sqrt(np.mean(np.square(array[np.isfinite(array)]))) for array in factors.values())
            error += TRANSFORM[first.dtype] * math.sqrt(self._products()) * math.prod(sizes)
        return [after_activation(problem, Expected(sum(added, value), error), allowance)]

    def _products(self) -> int:
        """The most products that one output sums."""
        problem = self.problem
        channels, *taps = problem.filters.shape[1:]
        if problem.direction == "weight":
            return max(problem.response.shape[0] * math.prod(problem.response.shape[2:]), 1)
        summed = channels if problem.direction == "forward" else problem.filters.shape[0] // problem.groups
        return max(summed * math.prod(taps), 1)

    def splitting(self) -> Splitting:
        return Splitting(axes=())

    def channel_axis(self) -> int | None:
        problem = self.problem
        return (
            None if problem.direction == "weight" or problem.first.rank < problem.filters.rank else problem.channel_axis
        )

    def is_large(self, effort: Effort) -> bool:
        largest = max(self.problem.image.size, self.problem.response.size)
        return self.problem.flops > effort.flops or largest > min(effort.elements, 2**23)

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        return samples.sample(self.problem, inputs, budget, rng)

    @property
    def _coefficients(self) -> str:
        """The input that stays finite, because engines may multiply it by the zeros of the padding."""
        return "dy" if self.problem.direction == "weight" else "w"

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        towards_one = max(1 / math.sqrt(self._products()), 2**-6)  # where activations bend
        return signed(count, rng) * (towards_one if name == self._coefficients else 1)

    def extreme(self, name: str) -> list[float]:
        x, is_signal = self.problem.first, name in self.problem.INPUTS[:2] and name != self._coefficients
        return [*NOT_FINITE, *tiny_values(x)[2:], huge_value(x), -300.0] if is_signal else []


ACCURACY = dict.fromkeys((Conv, ConvTranspose, ConvBackwardData, ConvBackwardWeight), ConvolutionAccuracy)
