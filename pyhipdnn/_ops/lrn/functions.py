"""Local response normalisation."""

from pyhipdnn._ops.lrn.problem import LRN, LRNBackward
from pyhipdnn._planning.dispatch import Array, dispatch


def local_response_norm(
    x: Array,
    /,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across",
    convention: str = "miopen",
    channel_axis: int = 1,
    return_scale: bool = False,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """`x * scale ** -beta`, where `scale = k + alpha / n * (the sum of x ** 2 over a window of n elements)`.

    The window spans `size` channels (`mode="across"`, rank 2 to 5) or `size` by `size` pixels (`"within"`, rank 4).
    `n` does not shrink at a border. An even window reaches further up with `convention="miopen"` and further down
    with `"torch"`; `"tensorflow"` does not divide alpha. `return_scale=True` returns `(y, scale)`, the scale in
    the compute dtype; `out` may then be such a pair too.
    """
    return dispatch(LRN, (x,), (size, alpha, beta, k, mode, convention, channel_axis, return_scale), out, engine)


def local_response_norm_backward(
    dy: Array,
    x: Array,
    /,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across",
    convention: str = "miopen",
    channel_axis: int = 1,
    scale: Array = None,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """The gradient of `local_response_norm` with respect to `x`. It uses the forward call's `scale` if given."""
    return dispatch(LRNBackward, (dy, x, scale), (size, alpha, beta, k, mode, convention, channel_axis), out, engine)
