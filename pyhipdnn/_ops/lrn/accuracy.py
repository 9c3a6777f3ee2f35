"""How the harness checks LRN."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, relative_error
from pyhipdnn._accuracy.data import NOT_FINITE, signed, tiny_values, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import described, gather_padded, on_axis, some_points
from pyhipdnn._ops.lrn.problem import LRN, LRNBackward, LRNProblem


class LRNAccuracy(Accuracy[LRNProblem]):
    POSITIVE = ("scale",)

    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, relative = self.problem, relative_error(self.problem, allowance)
        x, weight = arrays["x"], problem.alpha / problem.divisor
        squares = weight * window_sum(problem, x * x)
        scale = arrays.get("scale", problem.k + squares)
        scale_terms = problem.k + np.abs(squares)
        # Only a negative alpha lets the scale's two terms cancel.
        condition = np.fmax(abs(problem.beta) * scale_terms / np.abs(scale), 1) if weight < 0 else 1.0
        value = by_reference(problem, arrays)
        if problem.is_backward:
            own = np.abs(arrays["dy"] * scale**-problem.beta) * condition
            neighbours = window_sum(problem, own * np.abs(x / scale), mirrored=True)
            return [Expected(value, relative * (own + np.abs(2 * weight * problem.beta * x) * neighbours))]
        y, *scales = value if problem.scale else [value]
        return [Expected(y, relative * np.abs(y) * condition), *(Expected(s, relative * scale_terms) for s in scales)]

    def splitting(self) -> Splitting:
        return Splitting([axis for axis in range(self.problem.x.rank) if axis not in self.problem.window_axes])

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        """Each point becomes an image that holds all that its gradient can reach."""
        problem, axes = self.problem, self.problem.window_axes
        radii = [min(problem.size, problem.x.shape[axis]) - 1 for axis in axes]
        index = some_points(problem.x.shape, budget // 8 // math.prod(2 * radius + 1 for radius in radii), rng)
        rank = 2 * len(axes)
        around = [on_axis(coordinates, 0, rank) for coordinates in index]
        for place, (axis, radius) in enumerate(zip(axes, radii, strict=True), len(axes)):
            around[axis] = around[axis] + on_axis(np.arange(-radius, radius + 1), place, rank)
        arrays = {name: gather_padded(operand, around, float(name == "scale")) for name, operand in inputs.items()}
        small = problem.replace(**{"scale": None} | described(problem, arrays), channel_axis=1, out=None)
        return Sample(small, arrays, index, (slice(None), *(0,) * (len(axes) - 1), *radii))

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        return signed(count, rng) * (self._amplitude() if name == "x" else 1)

    def _amplitude(self) -> float:
        """Makes the window's sum weigh as much as k. On unit data the usual alpha leaves LRN almost the identity."""
        problem = self.problem
        window = math.prod(min(problem.size, max(problem.x.shape[axis], 1)) for axis in problem.window_axes)
        balanced = math.sqrt(problem.k * problem.divisor / window / abs(problem.alpha or 1))
        if problem.alpha < 0:
            balanced /= 3  # the scale stays positive
        return min(max(balanced, 2**-10), 32) if problem.x.dtype == "float16" else min(max(balanced, 2**-40), 2**40)

    def extreme(self, name: str) -> list[float]:
        problem = self.problem
        if name != "x":
            return [math.nan, *tiny_values(problem.x)] if name == "dy" else []
        # A power of -inf, and NaN to the power 0, are matters of convention.
        is_conventional = problem.alpha < 0 or problem.beta == 0
        return [*([] if is_conventional else NOT_FINITE), *wide_range(problem.x)]

    def derive_inputs(self, inputs: Mapping[str, GuardedArray]) -> None:
        """An engine may use the scale or work from x, so the two must agree."""
        problem = self.problem
        if "scale" in inputs and problem.x.size:
            with np.errstate(all="ignore"):
                x = inputs["x"].array.astype(problem.x.compute_dtype)
                inputs["scale"].array[...] = problem.k + problem.alpha / problem.divisor * window_sum(problem, x * x)


def window_sum(problem: LRNProblem, values: Any, *, mirrored: bool = False) -> Any:
    """Sums over each element's window, in the library and dtype of `values`."""
    below, above = problem.reach[::-1] if mirrored else problem.reach
    for axis in problem.window_axes:
        source = values.swapaxes(0, axis)
        total, longest = source.copy(), len(source) - 1
        for distance in range(1, min(below, longest) + 1):
            total[distance:] += source[:-distance]
        for distance in range(1, min(above, longest) + 1):
            total[:-distance] += source[distance:]
        values = total.swapaxes(0, axis)
    return values


ACCURACY = dict.fromkeys((LRN, LRNBackward), LRNAccuracy)
