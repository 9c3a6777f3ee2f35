"""The fully connected layer and its gradient."""

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.linear.problem import Linear, LinearBackward
from pyhipdnn._planning.dispatch import Array, dispatch


def linear(
    x: Array,
    w: Array,
    /,
    bias: Array = None,
    *,
    residual: Array = None,
    activation: str | Activation | None = None,
    allow_tf32: bool = False,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`activation(x @ w.T + bias + residual)`, for `x` of shape `(..., inputs)` and `w` of `(outputs, inputs)`."""
    return dispatch(Linear, (x, w, bias, residual), (activation, allow_tf32), out, engine)


def linear_backward(
    dy: Array, x: Array, w: Array, /, *, allow_tf32: bool = False, out: Array = None, engine: str | None = None
) -> Array:
    """Returns `(dx, dw, dbias)`, the last two in the compute dtype. `dy` is the gradient before any activation."""
    return dispatch(LinearBackward, (dy, x, w), (allow_tf32,), out, engine)
