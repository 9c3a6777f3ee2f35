"""How the harness checks activations."""

import math
from collections.abc import Mapping

import numpy as np

from pyhipdnn._accuracy.base import Accuracy, Allowance, Arrays, Expected, Floats, Sample, Splitting
from pyhipdnn._accuracy.bounds import relative_error
from pyhipdnn._accuracy.data import NOT_FINITE, huge_value, limits_of, signed, tiny_values
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.samples import sample_elements
from pyhipdnn._core.tensor import WHOLE_DTYPES, numpy_dtype
from pyhipdnn._ops.activation.bounds import activated
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward, Convert

# Where exponentials overflow or underflow, and where implementations usually change formula.
_THRESHOLDS = (1e-8, 1e-6, 1e-4, 1e-2, 5.0, 9.0, 12.0, 17.0, 20.0, 40.0, 80.0, 89.0, 100.0, 700.0, 750.0, 1e4)
_PIECEWISE_LINEAR = ("identity", "relu", "leaky_relu", "clamp", "abs", "relu6")
_FIXED_KINKS = {"relu6": [0.0, 6.0], "hardswish": [-3.0, 3.0]}


class ActivationAccuracy(Accuracy[Activate | ActivateBackward]):
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        relative = relative_error(self.problem, allowance)
        return [activated(self.problem.activation, arrays["x"], arrays.get("dy"), relative)]

    def splitting(self) -> Splitting:
        return Splitting(range(self.problem.x.rank))

    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        return sample_elements(self.problem, inputs, budget, rng)

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        return signed(count, rng, 0.25, 1) if name == "dy" else 2 * signed(count, rng)

    def extreme(self, name: str) -> list[float]:
        x = self.problem.x
        if name == "dy":
            # Elsewhere an infinite dy could meet a derivative that underflows, and that product has no answer.
            is_linear = self.problem.activation.name in _PIECEWISE_LINEAR
            return [*(NOT_FINITE if is_linear else [math.nan]), *tiny_values(x)]
        dtype, huge = numpy_dtype(x.dtype), huge_value(x)
        kinks = np.array(self._kinks()).clip(-huge, huge).astype(dtype)
        nearby = [np.nextafter(kinks, np.array(side, dtype)) for side in (-np.inf, np.inf)]
        large = [sign * value for value in (*_THRESHOLDS, huge, float(limits_of(x.dtype).max)) for sign in (-1, 1)]
        return [*NOT_FINITE, *tiny_values(x), *large, *np.concatenate([kinks, *nearby]).astype(np.float64)]

    def _kinks(self) -> list[float]:
        parameters = self.problem.activation.parameters
        if parameters.get("scale"):
            return [-parameters["shift"] / parameters["scale"]]
        fixed = _FIXED_KINKS.get(self.problem.activation.name)
        return fixed or [parameters.get("lower", 0.0), parameters.get("upper", 0.0)]

    def swept_input(self) -> str:
        return "x"


class ConversionAccuracy(ActivationAccuracy):
    """To or from whole numbers, it must be exact for those that both dtypes hold."""

    @property
    def _is_whole(self) -> bool:
        return self.problem.x.dtype in WHOLE_DTYPES or self.problem.out.dtype in WHOLE_DTYPES

    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        if not self._is_whole:
            return super().expect(arrays, allowance)
        value = (arrays["x"] != 0).astype(float) if self.problem.out.dtype == "bool" else arrays["x"]
        return [Expected(value, np.zeros(value.shape))]

    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> Floats:
        if not self._is_whole:
            return super().ordinary(name, count, rng)
        return (rng.integers(-100, 100, count) * rng.integers(2, size=count)).astype(float)

    def extreme(self, name: str) -> list[float]:
        return [] if self._is_whole else super().extreme(name)

    def swept_input(self) -> str:
        return "" if self._is_whole else "x"


ACCURACY = {Activate: ActivationAccuracy, ActivateBackward: ActivationAccuracy, Convert: ConversionAccuracy}
