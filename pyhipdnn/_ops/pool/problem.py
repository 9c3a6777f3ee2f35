"""Pooling's problems. Each is one kind of window, one reduction and one direction."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import INDEX_DTYPE, Tensor
from pyhipdnn._ops.pool.windows import Windows

Shape = tuple[int, ...]
_SLIDING = ("window", "stride", "padding", "dilation", "ceil_mode")


class Pooled(NamedTuple):
    y: Any
    indices: Any


@dataclass(frozen=True, kw_only=True, repr=False)
class Pooling(Problem):
    """Both directions relate the same two tensors: `pooled` has an element for each window of `image`."""

    reduction: ClassVar[str]
    """Also the name of its file of kernels, before `_pool`."""
    is_backward: ClassVar[bool] = False

    channel_axis: int = 1
    windows: tuple[Windows, ...] = field(init=False, compare=False)
    """Along each spatial axis."""

    @property
    def image(self) -> Tensor:
        return self.out if self.is_backward else self.first

    @property
    def pooled(self) -> Tensor:
        return self.first if self.is_backward else self.out

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis in range(1, self.first.rank) if axis != self.channel_axis]

    def _image_shape(self) -> Shape:
        return self.first.shape

    def _place_windows(self, extents: list[int]) -> list[Windows]:
        raise NotImplementedError

    def _pooled_shape(self) -> Shape:
        numbers = dict(zip(self.spatial_axes, (windows.number for windows in self.windows), strict=True))
        return tuple([numbers.get(axis, n) for axis, n in enumerate(self._image_shape())])

    def _check(self) -> None:
        checks.rank(self.INPUTS[0], self.first, 3, 5)
        self._set("channel_axis", checks.channel_axis(self.channel_axis, self.first))
        shape = self._image_shape()
        extents = [shape[axis] for axis in self.spatial_axes]
        if 0 in extents:
            name = "x_shape" if "x_shape" in self.OPTIONS else "x"
            raise ValueError(f"{name} must not be empty along a spatial axis, but the shape is {shape}")
        self._set("windows", tuple(self._place_windows(extents)))
        if self.is_backward and self.first.shape != self._pooled_shape():
            raise ValueError(
                f"dy must have shape {self._pooled_shape()} for x of shape {shape}, not {self.first.shape}"
            )

    def default_output(self) -> Tensor:
        return self.first.like(shape=self._image_shape() if self.is_backward else self._pooled_shape())

    def features(self) -> Features:
        taps = math.prod([-(-windows.span // windows.parts) for windows in self.windows])
        kind = "whole" if all(w.is_whole for w in self.windows) else f"stride {self.windows[-1].advance}"
        return streaming_features(self, kind, self.channel_axis, taps)

    def gradients(self) -> dict[str, Problem]:
        return {}

    def _options_of(self, kind: type[Problem]) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in kind.OPTIONS}


@dataclass(frozen=True, kw_only=True, repr=False)
class _Sliding(Pooling):
    # Made from anything that the public functions accept; afterwards there is one entry for each spatial axis.
    window: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool = False

    def _place_windows(self, extents: list[int]) -> list[Windows]:
        self._set("stride", self.window if self.stride is None else self.stride)
        for name in ("window", "stride", "dilation"):
            self._set(name, checks.integers(name, getattr(self, name), len(extents), 1))
        spans = [dilation * (taps - 1) + 1 for dilation, taps in zip(self.dilation, self.window, strict=True)]
        self._set("padding", checks.padding(self.padding, extents, self.stride, spans))
        self._set("ceil_mode", checks.flag("ceil_mode", self.ceil_mode))
        axes = zip(extents, spans, self.stride, self.dilation, self.padding, strict=True)
        placed = [Windows.fixed(*axis, self.ceil_mode) for axis in axes]
        if any(windows.number < 1 for windows in placed):
            raise ValueError(
                f"{self._described()} leaves no result: it is larger than the padded input {tuple(extents)}"
            )
        if any(windows.has_empty_window for windows in placed):
            raise ValueError(f"with padding={self.padding}, {self._described()} would hold only padding in some place")
        return placed

    def _described(self) -> str:
        return f"window={self.window}" + (f" with dilation={self.dilation}" if max(self.dilation) > 1 else "")

    def _implied(self, name: str) -> object:
        per_axis = {"stride": self.window, "dilation": (1,) * len(self.window), "padding": ((0, 0),) * len(self.window)}
        return per_axis[name] if name in per_axis else super()._implied(name)


@dataclass(frozen=True, kw_only=True, repr=False)
class _Adaptive(Pooling):
    size: Any

    def _place_windows(self, extents: list[int]) -> list[Windows]:
        sizes = self.size
        if checks.is_sequence(sizes) and len(sizes) == len(extents):  # as in PyTorch, None keeps an axis
            sizes = [extent if size is None else size for extent, size in zip(extents, sizes, strict=True)]
        self._set("size", checks.integers("size", sizes, len(extents), 1))
        return list(map(Windows.adaptive, extents, self.size))


@dataclass(frozen=True, kw_only=True, repr=False)
class _AdaptiveBackward(Pooling):
    def _place_windows(self, extents: list[int]) -> list[Windows]:
        if 0 in (sizes := [self.first.shape[axis] for axis in self.spatial_axes]):
            raise ValueError(f"dy must not be empty along a spatial axis, but its shape is {self.first.shape}")
        return list(map(Windows.adaptive, extents, sizes))


@dataclass(frozen=True, kw_only=True, repr=False)
class Maximum(Pooling):
    reduction = "max"
    INPUTS = ("x",)
    OUTPUTS = ("out", "indices")
    INDICES = ("indices",)
    RESULTS = Pooled._make

    x: Tensor
    return_indices: bool = False
    indices: Tensor | None = None

    def _check(self) -> None:
        super()._check()
        self._set("return_indices", checks.flag("return_indices", self.return_indices))
        if self.return_indices:
            self._settle_output("indices", self.default_output().like(dtype=INDEX_DTYPE))
        elif self.indices:
            raise ValueError("an output for the indices needs return_indices=True")

    def _gradient(self, kind: type["MaximumBackward"]) -> dict[str, Problem]:
        return {"x": kind(dy=self.out, x=self.x, indices=self.indices, **self._options_of(kind))}


@dataclass(frozen=True, kw_only=True, repr=False)
class MaximumBackward(Pooling):
    reduction = "max"
    is_backward = True
    INPUTS = ("dy", "x", "indices")
    INDICES = ("indices",)
    POSITIONAL = 2

    dy: Tensor
    x: Tensor
    indices: Tensor | None = None

    def _image_shape(self) -> Shape:
        checks.rank("x", self.x, self.dy.rank, self.dy.rank)
        return self.x.shape

    def _check(self) -> None:
        checks.matches("x", self.x, self.dy.dtype, self.x.shape)
        super()._check()
        checks.matches("indices", self.indices, INDEX_DTYPE, self.dy.shape)

    @property
    def nbytes(self) -> int:
        """With indices, x is not read."""
        return super().nbytes - (self.x.nbytes if self.indices else 0)

    def forward(self, **operands: Any) -> Maximum:
        """The pooling that this is the gradient of."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, repr=False)
class MaxPool(Maximum, _Sliding):
    operator = function = "max_pool"
    OPTIONS = (*_SLIDING, "return_indices", "channel_axis")

    def gradients(self) -> dict[str, Problem]:
        return self._gradient(MaxPoolBackward)


@dataclass(frozen=True, kw_only=True, repr=False)
class MaxPoolBackward(MaximumBackward, _Sliding):
    operator = function = "max_pool_backward"
    OPTIONS = (*_SLIDING, "channel_axis")

    def forward(self, **operands: Any) -> Maximum:
        return MaxPool(x=self.x, **self.options, **operands)


@dataclass(frozen=True, kw_only=True, repr=False)
class AdaptiveMaxPool(Maximum, _Adaptive):
    operator = function = "adaptive_max_pool"
    OPTIONS = ("size", "return_indices", "channel_axis")

    def gradients(self) -> dict[str, Problem]:
        return self._gradient(AdaptiveMaxPoolBackward)


@dataclass(frozen=True, kw_only=True, repr=False)
class AdaptiveMaxPoolBackward(MaximumBackward, _AdaptiveBackward):
    operator = function = "adaptive_max_pool_backward"
    OPTIONS = ("channel_axis",)

    def forward(self, **operands: Any) -> Maximum:
        return AdaptiveMaxPool(x=self.x, size=[windows.number for windows in self.windows], **self.options, **operands)


@dataclass(frozen=True, kw_only=True, repr=False)
class _Mean(Pooling):
    reduction = "avg"
    count_include_pad: bool = True

    def _check(self) -> None:
        super()._check()
        self._set("count_include_pad", checks.flag("count_include_pad", self.count_include_pad))


@dataclass(frozen=True, kw_only=True, repr=False)
class Average(_Mean):
    INPUTS = ("x",)

    x: Tensor

    def _gradient(self, kind: type["AverageBackward"]) -> dict[str, Problem]:
        return {"x": kind(dy=self.out, x_shape=self.x.shape, **self._options_of(kind))}


@dataclass(frozen=True, kw_only=True, repr=False)
class AverageBackward(_Mean):
    is_backward = True
    INPUTS = ("dy",)

    dy: Tensor
    x_shape: Shape

    def _image_shape(self) -> Shape:
        self._set("x_shape", checks.shape("x_shape", self.x_shape, self.dy.rank))
        return self.x_shape


@dataclass(frozen=True, kw_only=True, repr=False)
class AvgPool(Average, _Sliding):
    operator = function = "avg_pool"
    OPTIONS = (*_SLIDING, "count_include_pad", "channel_axis")

    def gradients(self) -> dict[str, Problem]:
        return self._gradient(AvgPoolBackward)


@dataclass(frozen=True, kw_only=True, repr=False)
class AvgPoolBackward(AverageBackward, _Sliding):
    operator = function = "avg_pool_backward"
    OPTIONS = ("x_shape", *AvgPool.OPTIONS)


@dataclass(frozen=True, kw_only=True, repr=False)
class AdaptiveAvgPool(Average, _Adaptive):
    operator = function = "adaptive_avg_pool"
    OPTIONS = ("size", "channel_axis")

    def gradients(self) -> dict[str, Problem]:
        return self._gradient(AdaptiveAvgPoolBackward)


@dataclass(frozen=True, kw_only=True, repr=False)
class AdaptiveAvgPoolBackward(AverageBackward, _AdaptiveBackward):
    operator = function = "adaptive_avg_pool_backward"
    OPTIONS = ("x_shape", "channel_axis")
