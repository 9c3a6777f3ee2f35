"""Resizing's problems."""

from dataclasses import dataclass
from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import Tensor

_SETTINGS = ("mode", "coordinates", "channel_axis")
LONGEST_AXIS = 2**30
"""Positions are exact fractions, of which the numerators must fit in 64 bits."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Resizing(Problem):
    mode: str = "linear"
    coordinates: str = "half_pixel"
    channel_axis: int = 1

    @property
    def is_backward(self) -> bool:
        return self.INPUTS[0] == "dy"

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis in range(1, self.first.rank) if axis != self.channel_axis]

    def _check(self) -> None:
        checks.rank(self.INPUTS[0], self.first, 3, 5)
        self._set("channel_axis", checks.channel_axis(self.channel_axis, self.first))
        self._set("mode", checks.choice("mode", self.mode, ("linear", "nearest")))
        known = ("half_pixel", "align_corners", "asymmetric")
        self._set("coordinates", checks.choice("coordinates", self.coordinates, known))
        self._require_extents(self.INPUTS[0], self.first.shape)

    def _require_extents(self, name: str, shape: tuple[int, ...]) -> None:
        if not all(1 <= shape[axis] <= LONGEST_AXIS for axis in self.spatial_axes):
            raise ValueError(f"{name} must have 1 to 2^30 elements along each spatial axis, but the shape is {shape}")

    def features(self) -> Features:
        return streaming_features(self, self.mode, self.channel_axis, self.out.size // max(self.first.size, 1) or 1)


@dataclass(frozen=True, kw_only=True, repr=False)
class Resize(Resizing):
    operator = function = "resize"
    INPUTS = ("x",)
    OPTIONS = ("size", *_SETTINGS)

    x: Tensor
    size: Any

    def _check(self) -> None:
        super()._check()
        self._set("size", checks.integers("size", self.size, self.x.rank - 2, 1, LONGEST_AXIS))

    def default_output(self) -> Tensor:
        sizes = dict(zip(self.spatial_axes, self.size, strict=True))
        return self.x.like(shape=[sizes.get(axis, n) for axis, n in enumerate(self.x.shape)])

    def gradients(self) -> dict[str, Problem]:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return {"x": ResizeBackward(dy=self.out.like(), x_shape=self.x.shape, **settings)}


@dataclass(frozen=True, kw_only=True, repr=False)
class ResizeBackward(Resizing):
    operator = function = "resize_backward"
    INPUTS = ("dy",)
    OPTIONS = ("x_shape", *_SETTINGS)

    dy: Tensor
    x_shape: Any

    def _check(self) -> None:
        super()._check()
        self._set("x_shape", checks.shape("x_shape", self.x_shape, self.dy.rank))
        self._require_extents("x_shape", self.x_shape)
        if any(self.x_shape[axis] != self.dy.shape[axis] for axis in (0, self.channel_axis)):
            raise ValueError(f"x_shape={self.x_shape} must have the batch and channels of dy, of shape {self.dy.shape}")

    def default_output(self) -> Tensor:
        return self.dy.like(shape=self.x_shape)

    def gradients(self) -> dict[str, Problem]:
        return {}
