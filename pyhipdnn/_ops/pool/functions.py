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
