"""How the harness checks pooling."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Sample, Splitting
from pyhipdnn._accuracy.bounds import by_reference, listed, relative_error
from pyhipdnn._accuracy.data import NOT_FINITE, in_memory_order, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import described, index_of, subset
from pyhipdnn._core.problem import OPERATORS
from pyhipdnn._ops.pool.problem import MaximumBackward, Pooling

_IMAGES_OF_INDICES = 3


class PoolingAccuracy(Accuracy[Pooling]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, first = self.problem, self.problem.INPUTS[0]
        shape = {"x_shape": self._image_shape(arrays[first].shape)} if "x_shape" in problem.OPTIONS else {}
        value = by_reference(problem, arrays, **shape)
        if problem.reduction == "max" and not problem.is_backward:  # it only selects, so it must be exact
            return [Expected(part, np.zeros(part.shape)) for part in listed(value)]
        terms = by_reference(problem, arrays | {first: np.abs(arrays[first])}, **shape)
        return [Expected(value, relative_error(problem, allowance) * terms)]

    def _image_shape(self, pooled_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of the planes that a slice or a sample of the pooled array belongs to."""
        spatial = self.problem.spatial_axes
        return tuple(self.problem.image.shape[axis] if axis in spatial else n for axis, n in enumerate(pooled_shape))

    def splitting(self) -> Splitting:
        return Splitting((0, self.problem.channel_axis))

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        """Whole planes, of some images and some channels."""
        problem, shape = self.problem, self.problem.image.shape
        planes = max(budget // 4 * shape[0] * shape[problem.channel_axis] // problem.image.size, 4)
        channels = subset(shape[problem.channel_axis], math.isqrt(planes), rng)
        chosen = {0: subset(shape[0], planes // len(channels), rng), problem.channel_axis: channels}
        arrays = {name: operand.gather(index_of(operand.tensor.shape, chosen)) for name, operand in inputs.items()}
        fields = dict.fromkeys(problem.OUTPUTS) | described(problem, arrays)
        if "x_shape" in problem.OPTIONS:
            fields["x_shape"] = self._image_shape(arrays["dy"].shape)
        return Sample(problem.replace(**fields), arrays, index_of(problem.out.shape, chosen))

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if name == "indices":
            return self._indices(rng)
        values = signed(count, rng)
        if name == "x" and self.problem.reduction == "max":
            # Ties show which maximum wins, and mostly negative values show padding that competes as 0.
            return np.where(rng.random(count) < 0.5, values.round(), values) - 1.5
        return values

    def _indices(self, rng: np.random.Generator) -> NDArray[Any]:
        """Those of other data than x, so that an engine that works from x shows. A few images repeat over the batch."""
        problem = self.problem
        assert isinstance(problem, MaximumBackward)
        assert problem.indices
        batch = problem.x.shape[0]
        if problem.indices.order[0] == 0:
            batch = min(batch, _IMAGES_OF_INDICES)
        other = rng.random((batch, *problem.x.shape[1:]))
        found = by_reference(problem.forward(return_indices=True), {"x": other}).indices
        return in_memory_order(found, problem.indices)

    def extreme(self, name: str) -> list[float]:
        if name == "indices":
            return [-1, -(2**40), 2**31, 2**32, 2**32 + 1, 2**52, 0, 1, self.problem.image.size]
        # Many of -Inf, so that some window holds nothing else.
        losers = [-math.inf] * 4000 if name == "x" and self.problem.reduction == "max" else []
        return [*NOT_FINITE, *wide_range(self.problem.first)] * (40 if losers else 1) + losers


ACCURACY = {kind: PoolingAccuracy for kind in OPERATORS.values() if issubclass(kind, Pooling)}
