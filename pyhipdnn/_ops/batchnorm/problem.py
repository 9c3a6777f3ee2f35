"""Spatial batch norm inference, and the sum that is left of it without statistics."""

from dataclasses import dataclass

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation, fused_activation
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import MAX_RANK, Tensor


@dataclass(frozen=True, kw_only=True, repr=False)
class BatchNorm(Problem):
    operator = "batchnorm"
    function = "batch_norm"
    INPUTS = ("x", "mean", "var", "weight", "bias", "inv_std", "residual")
    OPTIONS = ("eps", "activation", "channel_axis")
    IN_PLACE = ("x", "residual")

    x: Tensor
    mean: Tensor
    var: Tensor | None = None
    weight: Tensor | None = None
    bias: Tensor | None = None
    inv_std: Tensor | None = None
    residual: Tensor | None = None
    eps: float = 1e-5
    activation: Activation | None = None
    channel_axis: int = 1

    def _check(self) -> None:
        checks.rank("x", self.x, 2, 5)
        self._set("channel_axis", checks.axis("channel_axis", self.channel_axis, self.x))
        if (self.var is None) == (self.inv_std is None):
            raise ValueError(f"give exactly one of var and inv_std, not {'both' if self.var else 'neither'}")
        for name in ("mean", "var", "weight", "bias", "inv_std"):
            checks.per_channel(name, getattr(self, name), self.x.shape, self.channel_axis)
        checks.matches("residual", self.residual, self.x.dtype, self.x.shape)
        self._set("eps", checks.epsilon(self.eps, self.x))
        self._set("activation", fused_activation(self.activation, self.x))

    def features(self) -> Features:
        return streaming_features(self, self.activation.name if self.activation else "plain", self.channel_axis)

    def gradients(self) -> dict[str, Problem]:
        return {}


@dataclass(frozen=True, kw_only=True, repr=False)
class Add(Problem):
    """`activation(x + bias + residual)`, with a bias along axis 1: a convolution's epilogue and a graph's add node."""

    operator = "add"
    function = None
    INPUTS = ("x", "bias", "residual")
    OPTIONS = ("activation",)
    IN_PLACE = ("x", "residual")

    x: Tensor
    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: Activation | None = None

    def _check(self) -> None:
        if self.bias:
            checks.rank("x", self.x, 2, MAX_RANK)
            checks.per_channel("bias", self.bias, self.x.shape, 1)
        checks.matches("residual", self.residual, self.x.dtype, self.x.shape)
        self._set("activation", fused_activation(self.activation, self.x))

    def features(self) -> Features:
        return streaming_features(self, self.activation.name if self.activation else "plain")

    def gradients(self) -> dict[str, Problem]:
        return {}
