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
    hardsigmoid,
    hardswish,
    identity,
    leaky_relu,
    mish,
    rectified_power,
    relu,
    relu6,
    sigmoid,
    silu,
    softplus,
    tanh,
)
from .batchnorm import batch_norm
from .conv import conv, conv_backward_data, conv_backward_weight, conv_transpose
from .linear import linear, linear_backward
from .lrn import local_response_norm, local_response_norm_backward
from .norm import (
    batch_norm_backward,
    batch_norm_training,
    group_norm,
    group_norm_backward,
    instance_norm,
    instance_norm_backward,
    layer_norm,
    layer_norm_backward,
    rms_norm,
    rms_norm_backward,
)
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
from .prelu import prelu, prelu_backward
from .resize import resize, resize_backward
from .softmax import log_softmax, log_softmax_backward, softmax, softmax_backward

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
    "batch_norm_backward",
    "batch_norm_training",
    "clamp",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose",
    "elu",
    "gelu",
    "group_norm",
    "group_norm_backward",
    "hardsigmoid",
    "hardswish",
    "identity",
    "instance_norm",
    "instance_norm_backward",
    "layer_norm",
    "layer_norm_backward",
    "leaky_relu",
    "linear",
    "linear_backward",
    "local_response_norm",
    "local_response_norm_backward",
    "log_softmax",
    "log_softmax_backward",
    "max_pool",
    "max_pool_backward",
    "mish",
    "prelu",
    "prelu_backward",
    "rectified_power",
    "relu",
    "relu6",
    "resize",
    "resize_backward",
    "rms_norm",
    "rms_norm_backward",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_backward",
    "softplus",
    "tanh",
]
