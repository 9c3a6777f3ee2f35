"""How the harness checks the norms."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pyhipdnn import reference
from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Effort, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import all_results, magnitudes, relative_error, ulp
from pyhipdnn._accuracy.data import LONGEST_LINE_WITH_NAN, NOT_FINITE, signed, wide_range
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import Integers, described, index_of, keep_only, subset, whole_lines
from pyhipdnn._core.problem import OPERATORS
from pyhipdnn._ops.activation.bounds import activated, after_activation
from pyhipdnn._ops.norm.problem import AxisNorm, ChannelNorm, Norm
from pyhipdnn.reference.norm import in_groups, statistics

_MOST_ELEMENTS = 2**23
"""That are compared one by one. The reference cannot work in slices, so it needs many temporaries of this size."""
_FAR_MEAN = {"float16": 300.0, "bfloat16": 30.0, "float32": 2e4, "float64": 2e4}
"""Beside a spread of 2. The 16-bit ones are as far as leaves the values distinct."""


class _Grouping(NamedTuple):
    """x in a shape in which a statistic covers whole axes."""

    shape: tuple[int, ...]
    covered: tuple[int, ...]
    weighted: tuple[int, ...]
    """The axes that a parameter follows."""

    def parameter(self, values: Floats) -> Floats:
        return values.reshape([n if axis in self.weighted else 1 for axis, n in enumerate(self.shape)])

    def mean(self, values: Floats) -> Any:
        return values.sum(self.covered, keepdims=True) / np.float64(math.prod(self.shape[a] for a in self.covered))

    def per_parameter(self, values: Floats) -> Any:
        return values.sum(tuple(axis for axis in range(len(self.shape)) if axis not in self.weighted))


class NormAccuracy(Accuracy[Norm]):
    POSITIVE = ("inv_std", "running_var")

    def _view(self, x: Floats) -> _Grouping:
        problem = self.problem
        if isinstance(problem, AxisNorm):
            return _Grouping(x.shape, problem.axis, problem.axis)
        assert isinstance(problem, ChannelNorm)
        axis = problem.channel_axis
        if not problem.by_image:
            return _Grouping(x.shape, tuple(other for other in range(x.ndim) if other != axis), (axis,))
        split, covered = in_groups(x, problem.group_count, axis)
        return _Grouping(split.shape, covered, (axis, axis + 1))

    def _is_by_line(self, name: str) -> bool:
        return isinstance(self.problem, AxisNorm) and name in ("mean", "inv_std")

    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        problem, view, relative = self.problem, self._view(arrays["x"]), relative_error(self.problem, allowance)
        large: Arrays = {name: arrays[name].reshape(view.shape) for name in ("x", "dy", "residual") if name in arrays}
        small = {n: a if self._is_by_line(n) else view.parameter(a) for n, a in arrays.items() if n not in large}
        if "inv_std" in small:
            inv_std, spread = small["inv_std"], np.zeros(())
            h = (large["x"] - small.get("mean", 0)) * inv_std
        else:
            _, variance, inv_std, h = statistics(
                large["x"], view.covered, problem.options["eps"], is_centred=problem.is_centred
            )
            spread = np.sqrt(variance) * problem.is_centred
        # The mean may be off in proportion to the spread, however far from 0 it lies.
        weight, size = small.get("weight", 1.0), np.abs(h) + np.nan_to_num(spread * inv_std)
        added = [operands[name] for operands, name in ((small, "bias"), (large, "residual")) if name in operands]
        z = Expected(sum(added, h * weight), relative * magnitudes([size * weight, *added]))

        values = all_results(problem, arrays)
        if problem.is_backward:
            own = self._through_activation(large["dy"], z, relative)
            g = own * np.abs(weight)
            through = view.mean(g) * problem.is_centred + size * view.mean(g * size)
            dx = np.abs(inv_std) * (g + through if problem.options.get("training", True) else g)
            errors = [dx, view.per_parameter(own * size), view.per_parameter(own), own]
        else:
            errors = [after_activation(problem, z, allowance).error]
            if len(values) > 1:
                of_mean = relative * spread.ravel() + ulp(values[1].ravel(), problem.x.compute_dtype)
                errors += [of_mean, relative * inv_std, *self._of_running(arrays, values, spread.ravel(), relative)]
        return [Expected(value, error.reshape(value.shape)) for value, error in zip(values, errors, strict=False)]

    def _through_activation(self, dy: Floats, z: Expected, relative: float) -> Floats:
        """The error of the gradient for the activation's argument, of which an error may move it across a kink."""
        if not (activation := self.problem.options.get("activation")):
            return relative * np.abs(dy)
        (value, own), error = activated(activation, z.value, dy, relative), np.where(np.isfinite(z.value), z.error, 0)
        moved = (
            np.abs(reference.activate_backward(dy, z.value + step, activation) - value) for step in (-error, error)
        )
        return np.asarray(own + np.fmax(*moved) * (1 + 2**-7))  # the other slope's result may be stored in 16 bits

    def _of_running(self, arrays: Arrays, values: list[Floats], spread: Floats, relative: float) -> list[Floats]:
        if not self.problem.updated:
            return []
        momentum = self.problem.options["momentum"]
        kept = [np.abs((1 - momentum) * arrays[name].ravel()) for name in self.problem.UPDATED]
        newest = (np.abs(values[1]) + spread, 2 * spread**2)
        return [relative * (old + abs(momentum) * new) for old, new in zip(kept, newest, strict=True)]

    def splitting(self) -> Splitting:
        return Splitting(())

    def is_large(self, effort: Effort) -> bool:
        return self.problem.x.size > min(effort.elements, _MOST_ELEMENTS)

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        """All the values of some statistics. `dy` becomes 0 elsewhere, since a parameter's gradient sums over all."""
        problem, changes = self.problem, dict[str, Any]()
        if isinstance(problem, AxisNorm):
            chosen = whole_lines(problem.x.shape, problem.axis, budget, rng)
        else:
            assert isinstance(problem, ChannelNorm)
            chosen = _some_groups(problem, budget, rng)
            if "groups" in problem.OPTIONS:
                changes["groups"] = (
                    len(chosen[problem.channel_axis]) * problem.group_count // problem.parameter_shape[0]
                )

        def index(name: str) -> Any:
            shape = getattr(problem, name).shape
            if name in ("x", "dy", "residual", "out", "dresidual") or self._is_by_line(name):
                return index_of(shape, chosen)
            if isinstance(problem, ChannelNorm):
                return index_of(shape, {problem.channel_axis * (len(shape) > 1): chosen[problem.channel_axis]})
            return index_of(shape, {})

        if problem.is_backward:
            keep_only(inputs["dy"], index("dy"))
        arrays = {name: operand.gather(index(name)) for name, operand in inputs.items()}
        small = problem.replace(**dict.fromkeys(problem.OUTPUTS), **described(problem, arrays), **changes)
        first, *others = (index(name) for name in (*problem.OUTPUTS, *problem.UPDATED) if getattr(problem, name))
        return Sample(small, arrays, first, further_places=others)

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        if name in self.POSITIVE:
            return np.exp2(rng.uniform(-2, 1, count))
        return 2 * signed(count, rng) + 0.5 if name == "x" else signed(count, rng) + 0.25 * (name == "dy")

    def extreme(self, name: str) -> list[float]:
        problem = self.problem
        covered = (
            problem.values_in_statistic if isinstance(problem, ChannelNorm) else math.prod(problem.parameter_shape)
        )
        if covered > LONGEST_LINE_WITH_NAN and name in ("x", "dy"):
            return []
        if name == "x":
            return [math.nan, math.inf, *wide_range(self.problem.x)[:5]]
        return {"dy": [math.nan], "residual": NOT_FINITE, "weight": [0.0]}.get(name, [])

    def extreme_offset(self, name: str) -> float:
        return _FAR_MEAN[self.problem.x.dtype] if name in ("x", "mean") else 0.0


def _some_groups(problem: ChannelNorm, budget: int, rng: np.random.Generator) -> dict[int, Integers]:
    wanted, size = max(budget // 4 // problem.values_in_statistic, 2), problem.parameter_shape[0] // problem.group_count
    groups = subset(problem.group_count, math.isqrt(wanted) if problem.by_image else wanted, rng)
    images = {0: subset(problem.x.shape[0], wanted // len(groups), rng)} if problem.by_image else {}
    return images | {problem.channel_axis: (groups[:, None] * size + np.arange(size)).ravel()}


ACCURACY = {kind: NormAccuracy for kind in OPERATORS.values() if issubclass(kind, Norm)}
