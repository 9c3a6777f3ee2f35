"""Pooling."""

from collections.abc import Sequence

from pyhipdnn._ops.pool import problem
from pyhipdnn._planning.dispatch import Array, Padding, PerAxis, dispatch

Size = int | Sequence[int | None]


def max_pool(
    x: Array,
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The maximum of each window over 1, 2 or 3 spatial axes. NaN beats everything, and padding never wins.

    `stride` defaults to the window, and `padding` has `conv`'s forms. `ceil_mode` keeps a last window that reaches past
    the padding. `return_indices=True` returns `(y, indices)`, with the int64 position of each first maximum in the
    flattened spatial axes; `out` may then be such a pair too.
    """
    options = (window, stride, padding, dilation, ceil_mode, return_indices, channel_axis)
    return dispatch(problem.MaxPool, (x,), options, out, engine)


def max_pool_backward(
    dy: Array,
    x: Array,
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    indices: Array = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `max_pool`. It uses the forward call's `indices` if given; one outside its window is ignored."""
    options = (window, stride, padding, dilation, ceil_mode, channel_axis)
    return dispatch(problem.MaxPoolBackward, (dy, x, indices), options, out, engine)


def adaptive_max_pool(
    x: Array,
    /,
    size: Size,
    *,
    return_indices: bool = False,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`max_pool` over as many windows as `size` says for each spatial axis. They cover it evenly, and may overlap."""
    return dispatch(problem.AdaptiveMaxPool, (x,), (size, return_indices, channel_axis), out, engine)


def adaptive_max_pool_backward(
    dy: Array,
    x: Array,
    /,
    *,
    indices: Array = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `adaptive_max_pool`."""
    return dispatch(problem.AdaptiveMaxPoolBackward, (dy, x, indices), (channel_axis,), out, engine)


def avg_pool(
    x: Array,
    /,
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The mean of each of `max_pool`'s windows. Padding counts as zeros, or with `count_include_pad=False` not at all.

    What a window has beyond the padding, with `ceil_mode`, never counts.
    """
    options = (window, stride, padding, dilation, ceil_mode, count_include_pad, channel_axis)
    return dispatch(problem.AvgPool, (x,), options, out, engine)


def avg_pool_backward(
    dy: Array,
    /,
    x_shape: Sequence[int],
    window: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `avg_pool` with respect to its input of shape `x_shape`."""
    options = (x_shape, window, stride, padding, dilation, ceil_mode, count_include_pad, channel_axis)
    return dispatch(problem.AvgPoolBackward, (dy,), options, out, engine)


def adaptive_avg_pool(
    x: Array, /, size: Size, *, channel_axis: int = 1, out: Array = None, engine: str | None = None
) -> Array:
    """The mean of each of `adaptive_max_pool`'s windows. `size=1` is global pooling."""
    return dispatch(problem.AdaptiveAvgPool, (x,), (size, channel_axis), out, engine)


def adaptive_avg_pool_backward(
    dy: Array, /, x_shape: Sequence[int], *, channel_axis: int = 1, out: Array = None, engine: str | None = None
) -> Array:
    """The gradient of `adaptive_avg_pool` with respect to its input of shape `x_shape`."""
    return dispatch(problem.AdaptiveAvgPoolBackward, (dy,), (x_shape, channel_axis), out, engine)
