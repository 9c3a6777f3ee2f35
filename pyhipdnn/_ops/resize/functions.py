"""Resizing and its gradient."""

from collections.abc import Sequence

from pyhipdnn._ops.resize.problem import Resize, ResizeBackward
from pyhipdnn._planning.dispatch import Array, PerAxis, dispatch


def resize(
    x: Array,
    /,
    size: PerAxis,
    *,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Gives 1 to 3 spatial axes the lengths `size`, by "linear" interpolation or from the "nearest" element.

    `coordinates` is "half_pixel", "align_corners" or "asymmetric", as in ONNX.
    """
    return dispatch(Resize, (x,), (size, mode, coordinates, channel_axis), out, engine)


def resize_backward(
    dy: Array,
    /,
    x_shape: Sequence[int],
    *,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `resize`, for an x of this shape."""
    return dispatch(ResizeBackward, (dy,), (x_shape, mode, coordinates, channel_axis), out, engine)
