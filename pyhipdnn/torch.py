"""Every forward function for PyTorch's tensors, with autograd. They work under torch.compile.

The operators themselves are `torch.ops.pyhipdnn.<name>` and `torch.ops.pyhipdnn.<name>_backward`.
"""

import torch as _torch

import pyhipdnn as _arrays
from pyhipdnn._ops.norm.problem import Normalised as _Normalised
from pyhipdnn._ops.pool.problem import Pooled as _Pooled
from pyhipdnn._torch_operators.definitions.elementwise import lrn_node as _lrn_node
from pyhipdnn._torch_operators.elementwise import FUNCTIONS as _FUNCTIONS
from pyhipdnn._torch_operators.elementwise import activate
from pyhipdnn._torch_operators.elementwise import normalise as _normalise
from pyhipdnn._torch_operators.layers import with_autograd as _with_autograd

__all__ = [
    "LocalResponseNorm",
    "abs",
    "activate",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "batch_norm",
    "batch_norm_training",
    "clamp",
    "conv",
    "conv_transpose",
    "elu",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "identity",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "max_pool",
    "mish",
    "prelu",
    "rectified_power",
    "relu",
    "relu6",
    "resize",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]


def local_response_norm(
    input: _torch.Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    mode: str = "across",
    convention: str | None = None,
    channel_axis: int = 1,
) -> _torch.Tensor:
    """`torch.nn.functional.local_response_norm`, with the further options of `pyhipdnn.local_response_norm`.

    The convention is by default "torch", or with `mode="within"` the only one that has it, "miopen".
    """
    if convention is None:
        convention = "torch" if mode == "across" else "miopen"
    is_onnxs = mode == "across" and convention in ("torch", "miopen") and channel_axis == 1 and size % 2 == 1
    if is_onnxs and _torch.onnx.is_in_onnx_export():
        node: _torch.Tensor = _lrn_node(input, size, alpha, beta, k)
        return node
    if input.dim() > 5 and mode == "across" and channel_axis == 1:
        return _normalise(input.flatten(2), size, alpha, beta, k, mode, convention, 1).reshape(input.shape)
    return _normalise(input, size, alpha, beta, k, mode, convention, channel_axis)


_torch.fx.wrap("local_response_norm")  # symbolic tracing cannot follow its test of the rank


class LocalResponseNorm(_torch.nn.LocalResponseNorm):
    """A drop-in for `torch.nn.LocalResponseNorm(size, alpha=1e-4, beta=0.75, k=1.0)`."""

    def forward(self, input: _torch.Tensor) -> _torch.Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


identity = _FUNCTIONS["identity"]
relu = _FUNCTIONS["relu"]
leaky_relu = _FUNCTIONS["leaky_relu"]
clamp = _FUNCTIONS["clamp"]
abs = _FUNCTIONS["abs"]
sigmoid = _FUNCTIONS["sigmoid"]
tanh = _FUNCTIONS["tanh"]
elu = _FUNCTIONS["elu"]
softplus = _FUNCTIONS["softplus"]
silu = _FUNCTIONS["silu"]
gelu = _FUNCTIONS["gelu"]
rectified_power = _FUNCTIONS["rectified_power"]
hardsigmoid = _FUNCTIONS["hardsigmoid"]
hardswish = _FUNCTIONS["hardswish"]
mish = _FUNCTIONS["mish"]
relu6 = _FUNCTIONS["relu6"]

conv = _with_autograd(_arrays.conv)
conv_transpose = _with_autograd(_arrays.conv_transpose)
linear = _with_autograd(_arrays.linear)
prelu = _with_autograd(_arrays.prelu)
batch_norm = _with_autograd(_arrays.batch_norm)
batch_norm_training = _with_autograd(_arrays.batch_norm_training, _Normalised)
group_norm = _with_autograd(_arrays.group_norm)
instance_norm = _with_autograd(_arrays.instance_norm)
layer_norm = _with_autograd(_arrays.layer_norm)
rms_norm = _with_autograd(_arrays.rms_norm)
softmax = _with_autograd(_arrays.softmax)
log_softmax = _with_autograd(_arrays.log_softmax)
max_pool = _with_autograd(_arrays.max_pool, _Pooled)
adaptive_max_pool = _with_autograd(_arrays.adaptive_max_pool, _Pooled)
avg_pool = _with_autograd(_arrays.avg_pool)
adaptive_avg_pool = _with_autograd(_arrays.adaptive_avg_pool)
resize = _with_autograd(_arrays.resize)
