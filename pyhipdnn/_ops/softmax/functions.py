"""Softmax and its logarithm, with their gradients."""

from pyhipdnn._ops.softmax.problem import LogSoftmax, LogSoftmaxBackward, Softmax, SoftmaxBackward
from pyhipdnn._planning.dispatch import Array, dispatch


def softmax(x: Array, /, axis: int = -1, *, out: Array = None, engine: str | None = None) -> Array:
    """`exp(x) / sum(exp(x))` along an axis, without overflow."""
    return dispatch(Softmax, (x,), (axis,), out, engine)


def softmax_backward(dy: Array, y: Array, /, axis: int = -1, *, out: Array = None, engine: str | None = None) -> Array:
    """The gradient of `softmax`, from its result `y`."""
    return dispatch(SoftmaxBackward, (dy, y), (axis,), out, engine)


def log_softmax(x: Array, /, axis: int = -1, *, out: Array = None, engine: str | None = None) -> Array:
    """`x - log(sum(exp(x)))` along an axis, without overflow."""
    return dispatch(LogSoftmax, (x,), (axis,), out, engine)


def log_softmax_backward(
    dy: Array, y: Array, /, axis: int = -1, *, out: Array = None, engine: str | None = None
) -> Array:
    """The gradient of `log_softmax`, from its result `y`."""
    return dispatch(LogSoftmaxBackward, (dy, y), (axis,), out, engine)
