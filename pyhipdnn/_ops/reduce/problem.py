"""The problem of a reduction."""

import math
from dataclasses import dataclass
from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor

MODES = ("add", "mul", "min", "max", "amax", "avg", "norm1", "norm2", "mul_no_zeros")


@dataclass(frozen=True, kw_only=True, repr=False)
class Reduce(Problem):
    """The reduced axes stay, with length 1. `out` may have any float dtype."""

    operator = "reduce"
    function = None
    INPUTS = ("x",)
    OPTIONS = ("axis", "mode")

    x: Tensor
    axis: Any
    """Afterwards a tuple, in ascending order."""
    mode: str

    @property
    def terms(self) -> int:
        return math.prod([self.x.shape[axis] for axis in self.axis])

    def _check(self) -> None:
        self._set("axis", checks.axes("axis", self.axis, self.x))
        self._set("mode", checks.choice("mode", self.mode, MODES))

    def default_output(self) -> Tensor:
        return self.x.like(shape=[1 if axis in self.axis else n for axis, n in enumerate(self.x.shape)])

    def output_dtypes(self) -> tuple[str, ...]:
        return FLOAT_DTYPES

    def features(self) -> Features:
        return streaming_features(self, "plain", self.axis[-1], self.terms or 1)

    def gradients(self) -> dict[str, Problem]:
        return {}
