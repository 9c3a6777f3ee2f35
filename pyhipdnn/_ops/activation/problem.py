"""Activations, forward and backward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pyhipdnn._core import checks
from pyhipdnn._core.activations import IDENTITY, Activation, checked_activation
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import ITEMSIZES, Tensor


@dataclass(frozen=True, kw_only=True, repr=False)
class Activate(Problem):
    operator = "activation"
    function: ClassVar[str | None] = "activate"
    INPUTS = ("x",)
    OPTIONS: ClassVar[tuple[str, ...]] = ("activation",)
    IN_PLACE: ClassVar[tuple[str, ...]] = INPUTS

    x: Tensor
    activation: Activation

    def _check(self) -> None:
        self._set("activation", checked_activation(self.activation, self.x))

    def features(self) -> Features:
        return streaming_features(self, self.activation.name)

    def gradients(self) -> dict[str, Problem]:
        return {"x": ActivateBackward(dy=self.out, x=self.x, activation=self.activation)}


@dataclass(frozen=True, kw_only=True, repr=False)
class ActivateBackward(Problem):
    operator = "activation_backward"
    function = "activate_backward"
    INPUTS = IN_PLACE = ("dy", "x")
    OPTIONS = ("activation",)
    POSITIONAL = 2

    dy: Tensor
    x: Tensor
    activation: Activation

    def _check(self) -> None:
        checks.matches("x", self.x, self.dy.dtype, self.dy.shape)
        self._set("activation", checked_activation(self.activation, self.x))

    def features(self) -> Features:
        return streaming_features(self, self.activation.name)

    def gradients(self) -> dict[str, Problem]:
        return {}


@dataclass(frozen=True, kw_only=True, repr=False)
class Convert(Activate):
    """A copy into `out`'s layout and dtype, as a step of another operator or of a graph."""

    operator = "convert"
    function = None
    OPTIONS = ()
    IN_PLACE = ()

    activation: Activation = IDENTITY

    @classmethod
    def dtypes_of(cls, operand: str) -> Sequence[str]:
        return list(ITEMSIZES)

    def features(self) -> Features:
        return streaming_features(self, "plain")

    def gradients(self) -> dict[str, Problem]:
        return {}

    def output_dtypes(self) -> Sequence[str]:
        return list(ITEMSIZES)
