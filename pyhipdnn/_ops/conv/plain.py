"""A convolution as the vendors' libraries take it."""

from typing import NamedTuple

from pyhipdnn._core.activations import Activation
from pyhipdnn._engines.vendor.base import Packed


class PlainConvolution(NamedTuple):
    """One layout, two or three spatial axes, and equal padding."""

    direction: str
    image: Packed
    filters: Packed
    response: Packed
    padding: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    deterministic: bool
    allow_tf32: bool

    @property
    def operands(self) -> tuple[Packed, Packed, Packed]:
        """The two inputs and the output."""
        x, w, y = self.image, self.filters, self.response
        return {"forward": (x, w, y), "data": (y, w, x), "weight": (y, x, w)}[self.direction]

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.filters.shape[1] == 1

    def has_groups_below(self, channels: int) -> bool:
        """Whether it has groups with fewer channels than this, on either side."""
        return self.groups > 1 and min(self.filters.shape[1], self.filters.shape[0] // self.groups) < channels


class Epilogue(NamedTuple):
    """What follows a forward convolution. The bias is dense, and the residual is laid out as the response."""

    bias_dtype: str | None
    has_residual: bool
    activation: Activation | None
