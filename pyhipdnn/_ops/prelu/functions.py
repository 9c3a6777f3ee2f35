"""PReLU and its gradient."""

from pyhipdnn._ops.prelu.problem import PReLU, PReLUBackward
from pyhipdnn._planning.dispatch import Array, dispatch


def prelu(x: Array, weight: Array, /, *, channel_axis: int = 1, out: Array = None, engine: str | None = None) -> Array:
    """`x` where it is positive, else `weight * x`. There is one weight for each channel, or one for all."""
    return dispatch(PReLU, (x, weight), (channel_axis,), out, engine)


def prelu_backward(
    dy: Array, x: Array, weight: Array, /, *, channel_axis: int = 1, out: Array = None, engine: str | None = None
) -> Array:
    """Returns `(dx, dweight)`."""
    return dispatch(PReLUBackward, (dy, x, weight), (channel_axis,), out, engine)
