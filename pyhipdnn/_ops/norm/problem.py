"""The norms' problems. They differ in the axes that a statistic covers, and in those that a weight follows."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation, fused_activation
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import OPERATORS, Features, Problem
from pyhipdnn._core.tensor import Tensor


class Normalised(NamedTuple):
    y: Any
    mean: Any
    inv_std: Any


class BatchNormGradients(NamedTuple):
    dx: Any
    dweight: Any
    dbias: Any
    dresidual: Any = None


class NormGradients(NamedTuple):
    dx: Any
    dweight: Any
    dbias: Any


class RMSNormGradients(NamedTuple):
    dx: Any
    dweight: Any


@dataclass(frozen=True, kw_only=True, repr=False)
class Norm(Problem):
    backward: ClassVar[str | None] = None
    """The operator of its gradient."""

    x: Tensor
    weight: Tensor | None = None

    @property
    def is_centred(self) -> bool:
        """Whether the mean is taken out."""
        return not self.operator.startswith("rms")

    @property
    def is_backward(self) -> bool:
        return self.INPUTS[0] == "dy"

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def operand(self, name: str) -> Tensor | None:
        """None also for one that this norm does not have."""
        return getattr(self, name, None)

    def _check(self) -> None:
        checks.matches("x", self.x, self.first.dtype, self.first.shape)
        if "eps" in self.OPTIONS:
            self._set("eps", checks.epsilon(self.options["eps"], self.x))
        for name in self.OUTPUTS[1:3]:
            self._settle_output(name, self._small_output())

    def _small_output(self) -> Tensor:
        return Tensor.dense(self.x.compute_dtype, self.parameter_shape)

    def gradients(self) -> dict[str, Problem]:
        if not self.backward:
            return {}
        kind = OPERATORS[self.backward]
        fields = {name: getattr(self, name) for name in (*kind.INPUTS[1:], *kind.OPTIONS) if hasattr(self, name)}
        wanted = ("x", "weight", "bias", "residual")
        return dict.fromkeys(filter(self.operand, wanted), kind(**{"dy": self.out.like()}, **fields))


@dataclass(frozen=True, kw_only=True, repr=False)
class ChannelNorm(Norm):
    """A weight for each channel."""

    by_image: ClassVar[bool] = True
    """Whether each image has statistics of its own."""
    lowest_rank: ClassVar[int] = 2

    bias: Tensor | None = None
    activation: Activation | None = None
    channel_axis: int = 1

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        return (self.x.shape[self.channel_axis],)

    @property
    def group_count(self) -> int:
        return int(self.options.get("groups", self.x.shape[self.channel_axis]))

    @property
    def values_in_statistic(self) -> int:
        return self.x.size // max(self.group_count * (self.x.shape[0] if self.by_image else 1), 1)

    def _check(self) -> None:
        checks.rank("x", self.x, self.lowest_rank, 5)
        if self.by_image:
            self._set("channel_axis", checks.channel_axis(self.channel_axis, self.x))
        else:
            self._set("channel_axis", checks.axis("channel_axis", self.channel_axis, self.x))
        for name in self.INPUTS[1:]:
            if name == "residual":
                checks.matches(name, self.operand(name), self.first.dtype, self.x.shape)
            elif name != "x":
                checks.per_channel(name, self.operand(name), self.x.shape, self.channel_axis)
        if "groups" in self.OPTIONS:
            self._set("groups", groups := checks.integer("groups", self.options["groups"], 1))
            if self.parameter_shape[0] % groups:
                raise ValueError(f"groups={groups} must divide the {self.parameter_shape[0]} channels of x")
        self._set("activation", fused_activation(self.activation, self.x))
        super()._check()

    def features(self) -> Features:
        variant = self.activation.name if self.activation else "plain"
        return streaming_features(self, variant, self.channel_axis, self.values_in_statistic or 1)


@dataclass(frozen=True, kw_only=True, repr=False)
class BatchNormTraining(ChannelNorm):
    operator = "batchnorm_training"
    function = "batch_norm_training"
    backward = "batchnorm_backward"
    by_image = False
    INPUTS = ("x", "weight", "bias", "running_mean", "running_var", "residual")
    OUTPUTS = ("out", "mean", "inv_std")
    OPTIONS = ("momentum", "eps", "activation", "channel_axis")
    UPDATED = ("running_mean", "running_var")
    IN_PLACE = ("x", "residual")
    RESULTS = Normalised._make

    running_mean: Tensor | None = None
    running_var: Tensor | None = None
    residual: Tensor | None = None
    mean: Tensor | None = None
    inv_std: Tensor | None = None
    momentum: float = 0.1
    eps: float = 1e-5

    def _check(self) -> None:
        super()._check()
        if (self.running_mean is None) != (self.running_var is None):
            raise ValueError("give both of running_mean and running_var, or neither")
        self._set("momentum", checks.representable("momentum", self.momentum, self.x))
        if self.values_in_statistic == 1:
            raise ValueError(f"training needs more than one value for each channel, but x has shape {self.x.shape}")


@dataclass(frozen=True, kw_only=True, repr=False)
class BatchNormBackward(ChannelNorm):
    operator = "batchnorm_backward"
    function = "batch_norm_backward"
    by_image = False
    INPUTS = ("dy", "x", "mean", "inv_std", "weight", "bias", "residual")
    OUTPUTS = ("out", "dweight", "dbias", "dresidual")
    OPTIONS = ("training", "activation", "channel_axis")
    POSITIONAL = 2
    IN_PLACE = ("dy", "x")
    RESULTS = staticmethod(lambda arrays: BatchNormGradients(*arrays))

    dy: Tensor
    mean: Tensor
    inv_std: Tensor
    residual: Tensor | None = None
    dweight: Tensor | None = None
    dbias: Tensor | None = None
    dresidual: Tensor | None = None
    training: bool = True

    def _check(self) -> None:
        super()._check()
        self._set("training", checks.flag("training", self.training))
        if self.residual:
            self._settle_output("dresidual", self.dy.like())
        elif self.dresidual:
            raise ValueError("an output for dresidual needs a residual")


@dataclass(frozen=True, kw_only=True, repr=False)
class _Gradient(Norm):
    """Of a norm that keeps no statistics, so that they are measured again."""

    POSITIONAL = 2

    dy: Tensor
    dweight: Tensor | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class _GradientWithBias(_Gradient):
    INPUTS: ClassVar[tuple[str, ...]] = ("dy", "x", "weight", "bias")
    OUTPUTS = ("out", "dweight", "dbias")
    RESULTS = NormGradients._make

    dbias: Tensor | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class InstanceNorm(ChannelNorm):
    operator = function = "instance_norm"
    backward = "instance_norm_backward"
    lowest_rank = 3
    INPUTS = ("x", "weight", "bias")
    OPTIONS = ("eps", "activation", "channel_axis")
    IN_PLACE = ("x",)

    eps: float = 1e-5


@dataclass(frozen=True, kw_only=True, repr=False)
class InstanceNormBackward(_GradientWithBias, ChannelNorm):
    operator = function = "instance_norm_backward"
    lowest_rank = 3
    OPTIONS = InstanceNorm.OPTIONS
    IN_PLACE = ("dy", "x")

    eps: float = 1e-5


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupNorm(ChannelNorm):
    operator = function = "group_norm"
    backward = "group_norm_backward"
    INPUTS = ("x", "weight", "bias")
    OPTIONS = ("groups", *InstanceNorm.OPTIONS)
    IN_PLACE = ("x",)

    groups: int
    eps: float = 1e-5


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupNormBackward(_GradientWithBias, ChannelNorm):
    operator = function = "group_norm_backward"
    OPTIONS = GroupNorm.OPTIONS
    IN_PLACE = ("dy", "x")

    groups: int
    eps: float = 1e-5


@dataclass(frozen=True, kw_only=True, repr=False)
class AxisNorm(Norm):
    """A weight for each element that a statistic covers."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("axis", "eps")

    axis: Any = -1
    """Afterwards a tuple, in ascending order."""
    eps: float = 1e-5

    @property
    def parameter_shape(self) -> tuple[int, ...]:
        return tuple([self.x.shape[axis] for axis in self.axis])

    @property
    def statistic(self) -> Tensor:
        """With one element for each line."""
        shape = [1 if axis in self.axis else n for axis, n in enumerate(self.x.shape)]
        return self.x.like(dtype=self.x.compute_dtype, shape=shape)

    def _check(self) -> None:
        self._set("axis", checks.axes("axis", self.axis, self.x))
        for name in ("weight", "bias"):
            if tensor := self.operand(name):
                checks.matches(name, tensor, tensor.dtype, self.parameter_shape)
        super()._check()

    def _implied(self, name: str) -> object:
        return (self.x.rank - 1,) if name == "axis" else super()._implied(name)

    def features(self) -> Features:
        return streaming_features(self, "plain", self.axis[-1], math.prod(self.parameter_shape) or 1)


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerNorm(AxisNorm):
    operator = function = "layer_norm"
    backward = "layer_norm_backward"
    INPUTS = ("x", "weight", "bias")
    IN_PLACE = ("x",)

    bias: Tensor | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerNormBackward(_GradientWithBias, AxisNorm):
    operator = function = "layer_norm_backward"

    bias: Tensor | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class RMSNorm(AxisNorm):
    operator = function = "rms_norm"
    backward = "rms_norm_backward"
    INPUTS = ("x", "weight")
    IN_PLACE = ("x",)


@dataclass(frozen=True, kw_only=True, repr=False)
class RMSNormBackward(_Gradient, AxisNorm):
    operator = function = "rms_norm_backward"
    INPUTS = ("dy", "x", "weight")
    OUTPUTS = ("out", "dweight")
    RESULTS = RMSNormGradients._make


@dataclass(frozen=True, kw_only=True, repr=False)
class KeepingAxisNorm(AxisNorm):
    """A graph's layer or RMS norm, which keeps its statistics. The latter's mean is 0."""

    operator = "axis_norm"
    function = None
    INPUTS = ("x", "weight", "bias")
    OUTPUTS = ("out", "mean", "inv_std")
    OPTIONS = ("axis", "eps", "centred")
    IN_PLACE = ("x",)

    bias: Tensor | None = None
    mean: Tensor | None = None
    inv_std: Tensor | None = None
    centred: bool = True

    @property
    def is_centred(self) -> bool:
        return self.centred

    def _check(self) -> None:
        self._set("centred", checks.flag("centred", self.centred))
        super()._check()

    def _small_output(self) -> Tensor:
        return self.statistic


@dataclass(frozen=True, kw_only=True, repr=False)
class KeptAxisNormBackward(_GradientWithBias, AxisNorm):
    """Its gradient, from those statistics. Without a mean it is the RMS norm's."""

    operator = "axis_norm_backward"
    function = None
    INPUTS = ("dy", "x", "mean", "inv_std", "weight")
    OPTIONS = ("axis",)

    inv_std: Tensor
    mean: Tensor | None = None

    @property
    def is_centred(self) -> bool:
        return self.mean is not None

    def _check(self) -> None:
        super()._check()
        for name in ("mean", "inv_std"):
            checks.matches(name, self.operand(name), self.statistic.dtype, self.statistic.shape)
