"""Convolution in its three directions, and the transposed form of the second."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation, fused_activation
from pyhipdnn._core.features import layout_of
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import Tensor

Shape = tuple[int, ...]
_POLICIES = ("deterministic", "allow_tf32", "workspace_limit")
_SHARED_OPTIONS = ("stride", "padding", "dilation", "groups", "channel_axis", *_POLICIES)
PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
BATCHED = ("x", "dy", "residual")
"""The inputs that hold images."""


@functools.lru_cache(256)
def _reaches(filters: Shape, dilations: Shape) -> Shape:
    if 0 in filters[2:]:
        raise ValueError(f"the filter must not be empty along a spatial axis, but its shape is {filters}")
    return tuple(dilation * (taps - 1) + 1 for dilation, taps in zip(dilations, filters[2:], strict=True))


@dataclass(frozen=True, kw_only=True, repr=False)
class Convolution(Problem):
    """Every direction relates the same three tensors: `response` is `image` correlated with `filters`.

    Those three have their axes in the usual order, (N, C, ...), wherever the operands have theirs.
    """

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
    channel_axis: int = 1
    """Counted as if there were a batch axis."""
    padding_mode: str = "zeros"
    deterministic: bool = False
    allow_tf32: bool = False
    workspace_limit: int | None = None

    axes: tuple[int | None, ...] = field(init=False, compare=False)
    """The operands' own axes for the batch, which may be missing, the channels, and space. Empty if they are usual."""

    @property
    def image(self) -> Tensor:
        tensor: Tensor = getattr(self, self.ROLES[0])
        return self.usual(tensor) if self.axes else tensor

    @property
    def filters(self) -> Tensor:
        tensor: Tensor = getattr(self, self.ROLES[1])
        return tensor

    @property
    def response(self) -> Tensor:
        tensor: Tensor = getattr(self, self.ROLES[2])
        return self.usual(tensor) if self.axes else tensor

    @property
    def batched(self) -> dict[str, Tensor]:
        """The operands that hold images."""
        names = (*BATCHED, *["out"] * (self.direction != "weight"))
        return {name: tensor for name in names if (tensor := getattr(self, name, None))}

    def usual(self, images: Tensor) -> Tensor:
        return images.arranged(self.axes) if self.axes else images

    def _usual_shape(self, own: Shape) -> Shape:
        return tuple([1 if axis is None else own[axis] for axis in self.axes]) if self.axes else own

    def in_own_order(self, usual: Sequence[Any]) -> tuple[Any, ...]:
        """From one entry for each usual axis."""
        return tuple([usual[self.axes.index(axis)] for axis in range(self.first.rank)] if self.axes else usual)

    def with_images(self, tensors: dict[str, Tensor], **changes: Any) -> Self:
        """`replace`, for tensors that may have other shapes."""
        if "x_shape" in self.OPTIONS and "out" in tensors:
            changes["x_shape"] = tensors["out"].shape
        return self.replace(**tensors, **changes)

    def in_usual_order(self) -> Self:
        """The same work on the same memory."""
        if not self.axes:
            return self
        tensors = {name: self.usual(tensor) for name, tensor in self.batched.items()}
        if bias := getattr(self, "bias", None):
            tensors["bias"] = Tensor(bias.dtype, (bias.size,), (sum(bias.strides),), bias.alignment)
        return self.with_images(tensors, channel_axis=1)

    @property
    def flops(self) -> int:
        return 2 * self.response.size * math.prod(self.filters.shape[1:])

    def features(self) -> Features:
        images, filters, first = self.image, self.filters.shape, self.first
        image, plane, layout = images.shape, math.prod(images.shape[2:]), layout_of(self.usual(first), 1)
        tags = [
            f"{8 * first.itemsize}-bit",
            layout,
            "dense" if self.groups == 1 else "depthwise" if filters[1] == 1 else "grouped",
            "fused" if getattr(self, "activation", None) or any(self.inputs[2:]) else "plain",
            # Matrix units load in eights, along the channels or along the plane.
            "even" if image[1] % 8 == filters[0] % 8 == 0 else "odd",
            *["odd plane"] * (layout == "first" and plane % 8 > 0),
            *["mixed layouts"] * (images.order != self.response.order),
            *["tf32"] * self.allow_tf32,
            *["filled borders"] * (self.padding_mode != "zeros"),
        ]
        sizes = (*image[:2], plane, filters[0], math.prod(filters[2:]), math.prod(self.stride))
        return Features(tuple(tags), tuple([size or 1 for size in sizes]))

    def gradients(self) -> dict[str, Problem]:
        return {}

    @property
    def _shared_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_SHARED_OPTIONS, "padding_mode")}

    def _filter_rank(self) -> int:
        checks.rank("w", self.filters, 3, 5)
        return self.filters.rank

    def _settle_axes(self, rank: int) -> None:
        missing = rank - self.first.rank
        if missing not in (0, 1):
            raise ValueError(
                f"{self.INPUTS[0]} must have rank {rank} like the filters, or {rank - 1} without a batch axis, "
                f"not shape {self.first.shape}"
            )
        if not (channels := checks.integer("channel_axis", self.channel_axis, -rank, rank - 1) % rank):
            hint = "; without one, the first axis counts as 1" * missing
            raise ValueError(f"axis 0 is the batch, so channel_axis must not be 0{hint}")
        axes: tuple[int | None, ...] = ()
        if missing or channels > 1:
            own = (0, channels, *(axis for axis in range(1, rank) if axis != channels))
            axes = tuple([a - missing if a >= missing else None for a in own])
        vars(self).update(channel_axis=channels, axes=axes)

    def _check(self) -> None:
        self._settle_axes(rank := self._filter_rank())
        other: Tensor = getattr(self, self.INPUTS[1])
        checks.matches(self.INPUTS[1], other, self.first.dtype, other.shape)
        vars(self).update(
            stride=checks.integers("stride", self.stride, rank - 2, 1),
            dilation=checks.integers("dilation", self.dilation, rank - 2, 1),
            padding_mode=checks.choice("padding_mode", self.padding_mode, PADDING_MODES),
            groups=checks.integer("groups", self.groups, 1),
            deterministic=checks.flag("deterministic", self.deterministic),
            allow_tf32=checks.flag("allow_tf32", self.allow_tf32),
        )
        if self.workspace_limit is not None:
            self._set("workspace_limit", checks.integer("workspace_limit", self.workspace_limit, 0, 2**64))

    def _settle_padding(self, image: Shape, filters: Shape) -> None:
        reaches, padding = _reaches(filters, self.dilation), self.padding
        if isinstance(padding, str) and checks.choice("padding", padding, ("same", "valid", "full")) == "full":
            padding = [reach - 1 for reach in reaches]
        self._set("padding", checks.padding(padding, image[2:], self.stride, reaches))
        if (mode := self.padding_mode) != "zeros":
            for n, pair in zip(image[2:], self.padding, strict=True):
                most = max({"reflect": n - 1, "replicate": n and checks.C_INT_MAX}.get(mode, n), 0)
                if max(pair) > most:
                    raise ValueError(
                        f"with padding_mode={mode!r}, padding may be at most {most} along an axis of length {n}, "
                        f"not {max(pair)}"
                    )

    def _response_shape(self, image: Shape, filters: Shape) -> Shape:
        if image[1] % self.groups or filters[0] % self.groups:
            raise ValueError(f"groups={self.groups} must divide the {image[1]} input and {filters[0]} output channels")
        if filters[1] * self.groups != image[1]:
            raise ValueError(
                f"a filter of shape {filters} with groups={self.groups} takes {filters[1] * self.groups} "
                f"input channels, but the input's shape is {image}"
            )
        reaches, padded, extents = _reaches(filters, self.dilation), [], []
        for n, (before, after), reach, stride in zip(image[2:], self.padding, reaches, self.stride, strict=True):
            padded.append(n + before + after)
            extents.append((padded[-1] - reach) // stride + 1)
        if min(extents) < 1:
            raise ValueError(f"the dilated filter {reaches} is larger than the padded input {tuple(padded)}")
        return (image[0], filters[0], *extents)

    def _check_gradient(self, image: Shape, filters: Shape, name: str) -> None:
        """`name` is the option that has given one of the shapes."""
        self._settle_padding(image := self._usual_shape(image), filters)
        if (expected := self.in_own_order(self._response_shape(image, filters))) != self.first.shape:
            raise ValueError(f"dy must have shape {expected} for {name}={getattr(self, name)}, not {self.first.shape}")

    def _implied(self, name: str) -> object:
        per_axis = {"stride": 1, "dilation": 1, "padding": (0, 0), "output_padding": 0}
        return (per_axis[name],) * len(self.stride) if name in per_axis else super()._implied(name)


@dataclass(frozen=True, kw_only=True, repr=False)
class FusedConvolution(Convolution):
    INPUTS = ("x", "w", "bias", "residual")

    x: Tensor
    w: Tensor
    bias: Tensor | None = None
    residual: Tensor | None = None
    activation: Activation | None = None

    def _check_epilogue(self, shape: Shape) -> None:
        x, bias = self.x, self.bias
        checks.per_channel("bias", bias, shape, self.axes[1] or 0 if self.axes else 1)
        if bias and bias.dtype not in (x.dtype, x.compute_dtype):
            raise TypeError(f"bias must have dtype {' or '.join({x.dtype: 0, x.compute_dtype: 0})}, not {bias.dtype}")
        checks.matches("residual", self.residual, x.dtype, shape)
        self._set("activation", fused_activation(self.activation, x))


@dataclass(frozen=True, kw_only=True, repr=False)
class Conv(FusedConvolution):
    operator = function = "conv"
    direction = "forward"
    OPTIONS = ("activation", *_SHARED_OPTIONS, "padding_mode")
    ROLES = ("x", "w", "out")

    def _check(self) -> None:
        super()._check()
        self._settle_padding(image := self.image.shape, self.w.shape)
        shape = self.in_own_order(self._response_shape(image, self.w.shape))
        self._usual_outputs["out"] = self.x.like(shape=shape)
        self._check_epilogue(shape)

    def default_output(self) -> Tensor:
        return self._usual_outputs["out"]

    def gradients(self) -> dict[str, Problem]:
        if self.activation:  # its own gradient has to come first
            return {}
        return {
            "x": ConvBackwardData(dy=self.out, w=self.w, x_shape=self.x.shape, **self._shared_options),
            "w": ConvBackwardWeight(dy=self.out, x=self.x, w_shape=self.w.shape, **self._shared_options),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvTranspose(FusedConvolution):
    operator = function = "conv_transpose"
    direction = "data"
    OPTIONS = ("activation", "output_padding", *_SHARED_OPTIONS)
    ROLES = ("out", "w", "x")

    output_padding: Any = 0

    def _check(self) -> None:
        super()._check()
        _, channels, *extents = self.response.shape
        self._set("output_padding", checks.integers("output_padding", self.output_padding, len(extents), 0))
        if any(
            extra >= max(steps) for extra, *steps in zip(self.output_padding, self.stride, self.dilation, strict=True)
        ):
            raise ValueError(
                f"output_padding={self.output_padding} must be smaller than stride={self.stride} "
                f"or dilation={self.dilation}"
            )
        if channels != self.w.shape[0] or channels % self.groups:
            raise ValueError(
                f"x has {channels} channels; groups={self.groups} must divide them, "
                f"and they must equal axis 0 of w, whose shape is {self.w.shape}"
            )
        is_same = isinstance(self.padding, str) and self.padding == "same"
        if is_same and any(self.output_padding):
            raise ValueError(f"with padding='same', output_padding must be 0, not {self.output_padding}")
        self._settle_padding((0, 0, *(n * s for n, s in zip(extents, self.stride, strict=True))), self.w.shape)
        if is_same:
            axes = zip(self.stride, _reaches(self.w.shape, self.dilation), strict=True)
            self._set("output_padding", tuple(max(stride - reach, 0) for stride, reach in axes))
        self._check_epilogue(self.default_output().shape)

    def default_output(self) -> Tensor:
        batch, _, *given = self.response.shape
        axes = zip(
            given, self.stride, _reaches(self.w.shape, self.dilation), self.padding, self.output_padding, strict=True
        )
        extents = [(n - 1) * stride + reach - sum(padding) + extra for n, stride, reach, padding, extra in axes]
        if 0 in given or min(extents) < 1:
            raise ValueError(f"x of shape {self.x.shape} with padding={self.padding} leaves no output")
        return self.x.like(shape=self.in_own_order((batch, self.w.shape[1] * self.groups, *extents)))


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvBackwardData(Convolution):
    operator = function = "conv_backward_data"
    direction = "data"
    INPUTS = ("dy", "w")
    OPTIONS = ("x_shape", *_SHARED_OPTIONS, "padding_mode")
    ROLES = ("out", "w", "dy")

    dy: Tensor
    w: Tensor
    x_shape: Shape

    def _check(self) -> None:
        super()._check()
        self._set("x_shape", checks.shape("x_shape", self.x_shape, self.dy.rank))
        self._check_gradient(self.x_shape, self.w.shape, "x_shape")

    def default_output(self) -> Tensor:
        return self.dy.like(shape=self.x_shape)


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvBackwardWeight(Convolution):
    operator = function = "conv_backward_weight"
    direction = "weight"
    INPUTS = ("dy", "x")
    OPTIONS = ("w_shape", *_SHARED_OPTIONS, "padding_mode")
    ROLES = ("x", "out", "dy")

    dy: Tensor
    x: Tensor
    w_shape: Shape

    def _filter_rank(self) -> int:
        rank = len(self.w_shape) if checks.is_sequence(self.w_shape) else 0
        self._set("w_shape", checks.shape("w_shape", self.w_shape, rank))
        if not 3 <= rank <= 5:
            raise ValueError(f"w_shape must have 3 to 5 entries, not {self.w_shape}")
        return rank

    def _check(self) -> None:
        super()._check()
        checks.rank("x", self.x, self.dy.rank, self.dy.rank)
        self._check_gradient(self.x.shape, self.w_shape, "w_shape")

    def default_output(self) -> Tensor:
        return self.response.like(shape=self.w_shape)
