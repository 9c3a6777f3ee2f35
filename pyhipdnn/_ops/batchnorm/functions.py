"""Batch normalisation."""

from pyhipdnn._core.activations import Activation
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._planning.dispatch import Array, dispatch


def batch_norm(
    x: Array,
    /,
    mean: Array,
    var: Array = None,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    inv_std: Array = None,
    residual: Array = None,
    activation: str | Activation | None = None,
    channel_axis: int = 1,
    out: Array = None,
    engine: str | None = None,
) -> Array:
    """Spatial inference in one pass: `activation(weight * (x - mean) * inv_std + bias + residual)`.

    Give exactly one of `var` and `inv_std`, which is `1 / sqrt(var + eps)`. `x` has rank 2 to 5. The parameters
    have shape `(C,)`, or x's rank with 1 on the other axes, and any float dtype.
    """
    return dispatch(
        BatchNorm, (x, mean, var, weight, bias, inv_std, residual), (eps, activation, channel_axis), out, engine
    )
