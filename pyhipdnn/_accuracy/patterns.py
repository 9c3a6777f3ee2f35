"""Says where an output's wrong elements lie, which often gives the fault away."""

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._core.tensor import Tensor, dense_steps

Points = NDArray[np.intp]
"""A row of coordinates for each element."""
_WIDEST_BORDER = 3


def pattern(points: Points, tensor: Tensor, channel_axis: int | None) -> str:
    """Empty if there is nothing to say. An array with a `channel_axis` holds images."""
    if not 1 < len(points) < tensor.size:
        return ""
    tail = tensor.size - int((points @ dense_steps(tensor.shape, tensor.order)).min())
    is_tail = tail <= min(8 * len(points), tensor.size // 4)  # even there, many elements can be right by chance
    found = [f"in the tail, the last {tail} elements in memory"] * is_tail
    for axis, (low, high, n) in enumerate(zip(points.min(0), points.max(0), tensor.shape, strict=True)):
        name = "channel" if axis == channel_axis else "image" if axis == 0 and channel_axis else ""
        if low == high and n > 1:
            found.append(f"in {name} {low}" if name else f"at index {low} of axis {axis}")
        elif 2 * (high - low + 1) <= n and len(points) > 4:
            found.append(f"in {name}s {low} to {high}" if name else f"at indices {low} to {high} of axis {axis}")
    if not found and channel_axis is not None and (width := _border(points, tensor, channel_axis)):
        found.append(f"on the border, within {width} of an edge")
    return f"they all lie {', '.join(found)}" if found else "they are scattered"


def _border(points: Points, tensor: Tensor, channel_axis: int) -> int:
    """Its width, or 0 if chance could as well have put them there."""
    axes = [axis for axis, n in enumerate(tensor.shape) if axis not in (0, channel_axis) and n > 2]
    if not axes:
        return 0
    extents = np.array(tensor.shape)[axes]
    width = int(np.minimum(points[:, axes], extents - 1 - points[:, axes]).min(axis=1).max()) + 1
    share = 1 - np.prod(np.maximum(extents - 2 * width, 0) / extents)
    return width if width <= _WIDEST_BORDER and share ** len(points) < 0.01 else 0
