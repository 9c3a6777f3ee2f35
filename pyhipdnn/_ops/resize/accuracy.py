"""How the harness checks resizing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, relative_error
from pyhipdnn._accuracy.data import NOT_FINITE, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import described, index_of, whole_lines
from pyhipdnn._ops.resize.problem import Resize, ResizeBackward, Resizing


class ResizeAccuracy(Accuracy[Resizing]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, [(name, given)] = self.problem, arrays.items()
        value = by_reference(problem, arrays, **self._fitted(given.shape))
        if problem.mode == "nearest" and not problem.is_backward:  # it only selects, so it must be exact
            return [Expected(value, np.zeros(value.shape))]
        terms = by_reference(problem, {name: np.abs(given)}, **self._fitted(given.shape))
        return [Expected(value, relative_error(problem, allowance) * terms)]

    def _fitted(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """The options for a slice or a sample of this shape."""
        spatial, out = self.problem.spatial_axes, self.problem.out
        x_shape = tuple(out.shape[axis] if axis in spatial else n for axis, n in enumerate(shape))
        return {"x_shape": x_shape} if self.problem.is_backward else {}

    def splitting(self) -> Splitting:
        return Splitting((0, self.problem.channel_axis))

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        problem, shapes = self.problem, (self.problem.first.shape, self.problem.out.shape)
        chosen = whole_lines(list(map(max, *shapes)), problem.spatial_axes, budget, rng)
        values = inputs[problem.INPUTS[0]].gather(index_of(shapes[0], chosen))
        arrays = {problem.INPUTS[0]: values}
        small = problem.replace(**described(problem, arrays), **self._fitted(values.shape), out=None)
        return Sample(small, arrays, index_of(shapes[1], chosen))

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        return signed(count, rng)

    def extreme(self, name: str) -> list[float]:
        return [*NOT_FINITE, *wide_range(self.problem.first)]


ACCURACY = dict.fromkeys((Resize, ResizeBackward), ResizeAccuracy)
