"""Convolution in its three directions, and the transposed form of the second."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation, fused_activation
from pyhipdnn._core.features import layout_of
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import Tensor

Shape = tuple[int, ...]
_SHARED_OPTIONS = ("stride", "padding", "dilation", "groups", "deterministic", "allow_tf32", "workspace_limit")


@dataclass(frozen=True, kw_only=True, repr=False)
class Convolution(Problem):
    """Every direction relates the same three tensors: `response` is `image` correlated with `filters`."""

    POSITIONAL = 2
    prefers_vendor = True
    direction: ClassVar[str]
    """Which of the three is computed: "forward", "data" or "weight"."""
    ROLES: ClassVar[tuple[str, str, str]]
    """The fields that hold the image, the filters and the response."""

    # Made from anything that the public functions accept; afterwards there is one entry for each spatial axis.
    stride: Any = 1
    padding: Any = 0
    """(before, after) pairs."""
    dilation: Any = 1
    groups: int = 1
    deterministic: bool = False
    allow_tf32: bool = False
    workspace_limit: int | None = None

    @property
    def image(self) -> Tensor:
        return self._role(0)

    @property
    def filters(self) -> Tensor:
        return self._role(1)

    @property
    def response(self) -> Tensor:
        return self._role(2)

    def _role(self, index: int) -> Tensor:
        tensor: Tensor = getattr(self, self.ROLES[index])
        return tensor

    @property
    def flops(self) -> int:
        return 2 * self.response.size * math.prod(self.filters.shape[1:])

    def features(self) -> Features:
        image, filters, layout = self.image.shape, self.filters.shape, layout_of(self.first, 1)
        plane = math.prod(image[2:])
        tags = [
            f"{8 * self.first.itemsize}-bit",
            layout,
            "dense" if self.groups == 1 else "depthwise" if filters[1] == 1 else "grouped",
            "fused" if self.options.get("activation") or any(self.inputs[2:]) else "plain",
            # Matrix units load in eights, along the channels or along the plane.
            "even" if image[1] % 8 == filters[0] % 8 == 0 else "odd",
            *["odd plane"] * (layout == "first" and plane % 8 > 0),
            *["mixed layouts"] * (self.image.order != self.response.order),
            *["tf32"] * self.allow_tf32,
        ]
        sizes = (*image[:2], plane, filters[0], math.prod(filters[2:]), math.prod(self.stride))
        return Features(tuple(tags), tuple([size or 1 for size in sizes]))

    def gradients(self) -> dict[str, Problem]:
        return {}

    @property
    def _shared_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SHARED_OPTIONS}

    def _check(self) -> None:
        first, second = self.INPUTS[:2]
        checks.rank(first, self.first, 3, 5)
        other: Tensor = getattr(self, second)
        checks.rank(second, other, self.first.rank, self.first.rank)
        checks.matches(second, other, self.first.dtype, other.shape)
        for name in ("stride", "dilation"):
            self._set(name, checks.integers(name, getattr(self, name), self.first.rank - 2, 1))
        self._set("groups", checks.integer("groups", self.groups, 1))
        for name in ("deterministic", "allow_tf32"):
            self._set(name, checks.flag(name, getattr(self, name)))
        if self.workspace_limit is not None:
            self._set("workspace_limit", checks.integer("workspace_limit", self.workspace_limit, 0, 2**64))

    def _reaches(self, filters: Shape) -> list[int]:
        if 0 in filters[2:]:
            raise ValueError(f"the filter must not be empty along a spatial axis, but its shape is {filters}")
        return [dilation * (taps - 1) + 1 for dilation, taps in zip(self.dilation, filters[2:], strict=True)]

    def _settle_padding(self, image: Shape, filters: Shape) -> None:
        self._set("padding", checks.padding(self.padding, image[2:], self.stride, self._reaches(filters)))

    def _response_shape(self, image: Shape, filters: Shape) -> Shape:
        if image[1] % self.groups or filters[0] % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {image[1]} input and {filters[0]} output channels")
        if filters[1] * self.groups != image[1]:
            raise ValueError(
                f"a filter of shape {filters} with groups={self.groups} takes {filters[1] * self.groups} "
                f"input channels, but the input's shape is {image}"
            )
        padded = tuple(n + before + after for n, (before, after) in zip(image[2:], self.padding, strict=True))
        reaches = tuple(self._reaches(filters))
        if any(reach > n for reach, n in zip(reaches, padded, strict=True)):
            raise ValueError(f"the dilated filter {reaches} is larger than the padded input {padded}")
        extents = ((n - reach) // stride + 1 for n, reach, stride in zip(padded, reaches, self.stride, strict=True))
        return (image[0], filters[0], *extents)

    def _check_gradient(self, name: str, image: Shape | None, filters: Shape | None) -> None:
        """Check a backward problem, whose option `name` gives whichever shape is None."""
        shape = checks.shape(name, getattr(self, name), self.first.rank)
        self._set(name, shape)
        image, filters = image or shape, filters or shape
        self._settle_padding(image, filters)
        if (expected := self._response_shape(image, filters)) != self.first.shape:
            raise ValueError(f"dy must have shape {expected} for {name}={shape}, not {self.first.shape}")

    def _implied(self, name: str) -> object:
        per_axis = {"stride": 1, "dilation": 1, "padding": (0, 0), "output_padding": 0}
        return (per_axis[name],) * (self.first.rank - 2) if name in per_axis else super()._implied(name)


@dataclass(frozen=True, kw_only=True, repr=False)
class Conv(Convolution):
    operator = function = "conv"
    direction = "forward"
    INPUTS = ("x", "w", "bias", "residual")
    OPTIONS = ("activation", *_SHARED_OPTIONS)
    ROLES = ("x", "w", "out")

    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: Activation | None = None

    def _check(self) -> None:
        super()._check()
        self._settle_padding(self.x.shape, self.w.shape)
        shape = self._response_shape(self.x.shape, self.w.shape)
        _check_bias(self.bias, self.x, shape)
        checks.matches("residual", self.residual, self.x.dtype, shape)
        self._set("activation", fused_activation(self.activation, self.x))

    def default_output(self) -> Tensor:
        return self.x.like(shape=self._response_shape(self.x.shape, self.w.shape))

    def gradients(self) -> dict[str, Problem]:
        if self.activation:  # its own gradient has to come first
            return {}
        return {
            "x": ConvBackwardData(dy=self.out, w=self.w, x_shape=self.x.shape, **self._shared_options),
            "w": ConvBackwardWeight(dy=self.out, x=self.x, w_shape=self.w.shape, **self._shared_options),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvTranspose(Convolution):
    operator = function = "conv_transpose"
    direction = "data"
    INPUTS = ("x", "w", "bias")
    OPTIONS = ("output_padding", *_SHARED_OPTIONS)
    ROLES = ("out", "w", "x")

    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    output_padding: Any = 0

    def _check(self) -> None:
        super()._check()
        self._set("output_padding", checks.integers("output_padding", self.output_padding, self.x.rank - 2, 0))
        if any(extra >= stride for extra, stride in zip(self.output_padding, self.stride, strict=True)):
            raise ValueError(f"output_padding={self.output_padding} must be smaller than stride={self.stride}")
        if self.x.shape[1] != self.w.shape[0] or self.x.shape[1] % self.groups:
            raise ValueError(
                f"x has {self.x.shape[1]} channels; groups={self.groups} must divide them, "
                f"and they must equal axis 0 of w, whose shape is {self.w.shape}"
            )
        is_same = isinstance(self.padding, str) and self.padding == "same"
        if is_same and any(self.output_padding):
            raise ValueError(f"with padding='same', output_padding must be 0, not {self.output_padding}")
        enlarged = (n * stride for n, stride in zip(self.x.shape[2:], self.stride, strict=True))
        self._settle_padding((0, 0, *enlarged), self.w.shape)
        if is_same:
            axes = zip(self.stride, self._reaches(self.w.shape), strict=True)
            self._set("output_padding", tuple(max(stride - reach, 0) for stride, reach in axes))
        _check_bias(self.bias, self.x, self.default_output().shape)

    def default_output(self) -> Tensor:
        axes = zip(self.x.shape[2:], self.stride, self._reaches(self.w.shape), self.padding, strict=True)
        extents = [(n - 1) * stride + reach - sum(padding) for n, stride, reach, padding in axes]
        extents = [n + extra for n, extra in zip(extents, self.output_padding, strict=True)]
        if 0 in self.x.shape[2:] or min(extents) < 1:
            raise ValueError(f"x of shape {self.x.shape} with padding={self.padding} leaves no output")
        return self.x.like(shape=(self.x.shape[0], self.w.shape[1] * self.groups, *extents))


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvBackwardData(Convolution):
    operator = function = "conv_backward_data"
    direction = "data"
    INPUTS = ("dy", "w")
    OPTIONS = ("x_shape", *_SHARED_OPTIONS)
    ROLES = ("out", "w", "dy")

    dy: Tensor
    w: Tensor
    x_shape: Shape

    def _check(self) -> None:
        super()._check()
        self._check_gradient("x_shape", None, self.w.shape)

    def default_output(self) -> Tensor:
        return self.dy.like(shape=self.x_shape)


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvBackwardWeight(Convolution):
    operator = function = "conv_backward_weight"
    direction = "weight"
    INPUTS = ("dy", "x")
    OPTIONS = ("w_shape", *_SHARED_OPTIONS)
    ROLES = ("x", "out", "dy")

    dy: Tensor
    x: Tensor
    w_shape: Shape

    def _check(self) -> None:
        super()._check()
        self._check_gradient("w_shape", self.x.shape, None)

    def default_output(self) -> Tensor:
        return self.dy.like(shape=self.w_shape)


def _check_bias(bias: Tensor | None, x: Tensor, output_shape: Shape) -> None:
    checks.per_channel("bias", bias, output_shape, 1)
    if bias and bias.dtype not in (x.dtype, x.compute_dtype):
        raise TypeError(f"bias must have dtype {' or '.join({x.dtype: 0, x.compute_dtype: 0})}, not {bias.dtype}")
