"""PReLU's problems."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import Tensor


class PReLUGradients(NamedTuple):
    dx: Any
    dweight: Any


@dataclass(frozen=True, kw_only=True, repr=False)
class PReLUProblem(Problem):
    OPTIONS = ("channel_axis",)

    x: Tensor
    weight: Tensor
    channel_axis: int = 1

    @property
    def is_shared(self) -> bool:
        """Whether one slope serves all channels."""
        return self.weight.shape in ((), (1,))

    def _check(self) -> None:
        checks.matches("x", self.x, self.first.dtype, self.first.shape)
        if self.is_shared and self.x.rank < 2:
            self._set("channel_axis", checks.integer("channel_axis", self.channel_axis, -1, 1))
            return
        self._set("channel_axis", checks.axis("channel_axis", self.channel_axis, self.x))
        if not self.is_shared:
            checks.per_channel("weight", self.weight, self.x.shape, self.channel_axis)

    def features(self) -> Features:
        return streaming_features(self, "shared" if self.is_shared else "plain", max(self.channel_axis, 0))


@dataclass(frozen=True, kw_only=True, repr=False)
class PReLU(PReLUProblem):
    operator = function = "prelu"
    INPUTS = ("x", "weight")
    POSITIONAL = 2
    IN_PLACE = ("x",)

    def gradients(self) -> dict[str, Problem]:
        gradient = PReLUBackward(dy=self.out.like(), x=self.x, weight=self.weight, channel_axis=self.channel_axis)
        return dict.fromkeys(self.INPUTS, gradient)


@dataclass(frozen=True, kw_only=True, repr=False)
class PReLUBackward(PReLUProblem):
    operator = function = "prelu_backward"
    INPUTS = ("dy", "x", "weight")
    OUTPUTS = ("out", "dweight")
    POSITIONAL = 3
    IN_PLACE = ("dy", "x")
    RESULTS = PReLUGradients._make

    dy: Tensor
    dweight: Tensor | None = None

    def _check(self) -> None:
        super()._check()
        self._settle_output("dweight", Tensor.dense(self.x.compute_dtype, self.weight.shape))

    def gradients(self) -> dict[str, Problem]:
        return {}
