"""Dense images, as the kernels with tiles of rows and columns see them; see `kernels/images.py`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.arguments import share_dense_order

MANY_CHANNELS = 32
"""With fewer, most waves hold a tile at an edge. They would then take both ways of a tile's `shortcut`."""


class Planes(NamedTuple):
    """C-ordered arrays of shape (outer, *the spatial axes, inner)."""

    outer: int
    inner: int
    """The channels if they are last, else 1."""

    def described(self, height: int, width: int, pixel_size: int = 0) -> tuple[int, ...]:
        """`pixel_size` is for a slice of the channels."""
        pixel_size = pixel_size or self.inner
        return height, width, self.inner, pixel_size, width * pixel_size, height * width * pixel_size


def dense_planes(tensors: Collection[Tensor], channel_axis: int, spatial: Sequence[int]) -> Planes | None:
    shape = next(iter(tensors)).shape
    if share_dense_order(tensors, (0, channel_axis, *spatial)):
        return Planes(shape[0] * shape[channel_axis], 1)
    if share_dense_order(tensors, (0, *spatial, channel_axis)):
        return Planes(shape[0], shape[channel_axis])
    return None


def with_all_channels(tensor: Tensor, channel_axis: int, spatial: Sequence[int]) -> Tensor:
    """The dense channels-last image that this is some channels of, or else the tensor itself."""
    steps = [tensor.strides[axis] for axis in (0, *spatial) if tensor.shape[axis] > 1]
    if not steps or not 1 < tensor.shape[channel_axis] < (count := steps[-1] // tensor.itemsize):
        return tensor
    shape = (*tensor.shape[:channel_axis], count, *tensor.shape[channel_axis + 1 :])
    whole = Tensor(tensor.dtype, shape, tensor.strides, tensor.alignment)
    return whole if whole.is_dense((0, *spatial, channel_axis)) else tensor
