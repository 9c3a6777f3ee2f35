"""The definitions, in float64 NumPy: what every engine is checked against.

Each function has the signature of its namesake in `pyhipdnn`, less `out` and `engine`, takes NumPy arrays of any
float dtype and returns float64. Scalar parameters are first rounded to the first array's compute dtype, as the
engines round them. Arguments are taken to be valid.
"""

from .activation import (
    abs,
    activate,
    activate_backward,
    clamp,
    elu,
    gelu,
    identity,
    leaky_relu,
    rectified_power,
    relu,
    sigmoid,
    silu,
    softplus,
    tanh,
)
from .batchnorm import batch_norm
from .conv import conv, conv_backward_data, conv_backward_weight, conv_transpose
from .lrn import local_response_norm, local_response_norm_backward
from .pool import (
    adaptive_avg_pool,
    adaptive_avg_pool_backward,
    adaptive_max_pool,
    adaptive_max_pool_backward,
    avg_pool,
    avg_pool_backward,
    max_pool,
    max_pool_backward,
)

__all__ = [
    "abs",
    "activate",
    "activate_backward",
    "adaptive_avg_pool",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "adaptive_max_pool_backward",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm",
    "clamp",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose",
    "elu",
    "gelu",
    "identity",
    "leaky_relu",
    "local_response_norm",
    "local_response_norm_backward",
    "max_pool",
    "max_pool_backward",
    "rectified_power",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]
