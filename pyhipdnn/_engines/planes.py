"""Dense images, as the kernels with tiles of rows and columns see them; see `kernels/images.py`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.arguments import share_dense_order


class Planes(NamedTuple):
    """C-ordered arrays of shape (outer, *the spatial axes, inner)."""

    outer: int
    inner: int
    """The channels if they are last, else 1."""

    def described(self, height: int, width: int) -> tuple[int, ...]:
        return height, width, self.inner, width * self.inner, height * width * self.inner


def dense_planes(tensors: Collection[Tensor], channel_axis: int, spatial: Sequence[int]) -> Planes | None:
    shape = next(iter(tensors)).shape
    if share_dense_order(tensors, (0, channel_axis, *spatial)):
        return Planes(shape[0] * shape[channel_axis], 1)
    if share_dense_order(tensors, (0, *spatial, channel_axis)):
        return Planes(shape[0], shape[channel_axis])
    return None
