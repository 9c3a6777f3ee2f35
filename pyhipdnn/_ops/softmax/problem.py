"""Softmax's problems."""

from dataclasses import dataclass
from typing import ClassVar

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import OPERATORS, Features, Problem
from pyhipdnn._core.tensor import Tensor


@dataclass(frozen=True, kw_only=True, repr=False)
class SoftmaxProblem(Problem):
    is_log: ClassVar[bool] = False
    is_backward: ClassVar[bool] = False
    OPTIONS = ("axis",)

    axis: int = -1

    def _check(self) -> None:
        self._set("axis", checks.axis("axis", self.axis, self.first))

    def _implied(self, name: str) -> object:
        return self.first.rank - 1 if name == "axis" else super()._implied(name)

    def features(self) -> Features:
        return streaming_features(self, "plain", self.axis, self.first.shape[self.axis] or 1)

    def gradients(self) -> dict[str, Problem]:
        if self.is_backward:
            return {}
        fields = {"dy": self.out.like(), "y": self.out, "axis": self.axis}
        return {"x": OPERATORS[f"{self.operator}_backward"](**fields)}  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True, repr=False)
class Softmax(SoftmaxProblem):
    operator = function = "softmax"
    INPUTS = IN_PLACE = ("x",)

    x: Tensor


@dataclass(frozen=True, kw_only=True, repr=False)
class LogSoftmax(Softmax):
    operator = function = "log_softmax"
    is_log = True


@dataclass(frozen=True, kw_only=True, repr=False)
class SoftmaxBackward(SoftmaxProblem):
    operator = function = "softmax_backward"
    is_backward = True
    INPUTS = IN_PLACE = ("dy", "y")
    POSITIONAL = 2

    dy: Tensor
    y: Tensor

    def _check(self) -> None:
        checks.matches("y", self.y, self.dy.dtype, self.dy.shape)
        super()._check()


@dataclass(frozen=True, kw_only=True, repr=False)
class LogSoftmaxBackward(SoftmaxBackward):
    operator = function = "log_softmax_backward"
    is_log = True
