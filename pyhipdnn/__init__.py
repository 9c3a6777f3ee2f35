"""Neural-network primitives for CuPy arrays on AMD GPUs. The same calls run on NVIDIA GPUs and on the CPU."""

import importlib as _importlib
import typing as _typing

from pyhipdnn import reference
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.settings import read_environment as _read_environment
from pyhipdnn._core.version import VERSION as _VERSION
from pyhipdnn._ops.activation.functions import (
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
from pyhipdnn._ops.batchnorm.functions import batch_norm
from pyhipdnn._ops.conv.functions import conv, conv_backward_data, conv_backward_weight, conv_transpose
from pyhipdnn._ops.linear.functions import linear, linear_backward
from pyhipdnn._ops.lrn.functions import local_response_norm, local_response_norm_backward
from pyhipdnn._ops.norm.functions import (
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
from pyhipdnn._ops.pointwise import problem as _pointwise  # noqa: F401  (it has no function, but a one-line form)
from pyhipdnn._ops.pool.functions import (
    adaptive_avg_pool,
    adaptive_avg_pool_backward,
    adaptive_max_pool,
    adaptive_max_pool_backward,
    avg_pool,
    avg_pool_backward,
    max_pool,
    max_pool_backward,
)
from pyhipdnn._ops.prelu.functions import prelu, prelu_backward
from pyhipdnn._ops.reduce import problem as _reduce  # noqa: F401
from pyhipdnn._ops.resize.functions import resize, resize_backward
from pyhipdnn._ops.softmax.functions import log_softmax, log_softmax_backward, softmax, softmax_backward
from pyhipdnn._planning.explanations import explain
from pyhipdnn._planning.plans import plan

if _typing.TYPE_CHECKING:
    from pyhipdnn._tune import tune
    from pyhipdnn._tuning import benchmarking
    from pyhipdnn._verification import verify

__version__ = _VERSION
__all__ = [
    "Activation",
    "NotSupportedError",
    "Problem",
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
    "benchmarking",
    "clamp",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose",
    "elu",
    "explain",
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
    "plan",
    "prelu",
    "prelu_backward",
    "rectified_power",
    "reference",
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
    "tune",
    "verify",
]

_LOADED_ON_USE = {"benchmarking": "_tuning", "tune": "_tune", "verify": "_verification"}


def __getattr__(name: str) -> _typing.Any:
    if name == "testing":
        return _importlib.import_module(f"{__name__}.{name}")
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f"{__name__}.{_LOADED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__


_read_environment()
