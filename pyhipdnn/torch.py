"""LRN and the activations as PyTorch operators, with autograd. They work under torch.compile.

The operators themselves are `torch.ops.pyhipdnn.<name>` and `torch.ops.pyhipdnn.<name>_backward`.
"""

import typing as _typing
from collections.abc import Callable as _Callable

import torch as _torch

from pyhipdnn._arrays.torch_arrays import refuse_tangent as _refuse_tangent
from pyhipdnn._core.activations import ACTIVATIONS as _ACTIVATIONS
from pyhipdnn._core.activations import Activation as _Activation
from pyhipdnn._core.tensor import Tensor as _Tensor
from pyhipdnn._ops.activation import functions as _activations
from pyhipdnn._ops.lrn import functions as _lrn
from pyhipdnn._ops.lrn.problem import LRN as _LRN
from pyhipdnn._torch_backend import definitions as _definitions
from pyhipdnn._torch_backend.autograd import differentiated as _differentiated

__all__ = [
    "LocalResponseNorm",
    "abs",
    "activate",
    "clamp",
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "identity",
    "leaky_relu",
    "local_response_norm",
    "mish",
    "rectified_power",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softplus",
    "tanh",
]

_Function: _typing.TypeAlias = _Callable[..., _torch.Tensor]


@_torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _check(name: str, rank: int, options: dict[str, _typing.Any]) -> None:
    """As our kernels' way would."""
    if name == "local_response_norm":
        _LRN(x=_Tensor.dense("float64", (1,) * rank), **options)
    else:
        _Activation(name, **options)


def _register(name: str, options: dict[str, type], forward: _Function, backward: _Function) -> _Function:
    """Define the operators for `forward(x, **options, out=)` and `backward(dy, x, **options, out=)`."""

    def define(name: str, tensors: tuple[str, ...], function: _Function) -> _typing.Any:
        count = len(tensors)

        def run(*arguments: _typing.Any) -> _torch.Tensor:
            with _torch.no_grad():
                keywords = dict(zip(options, arguments[count:], strict=True))
                return function(*arguments[:count], **keywords, out=allocate(*arguments))

        def allocate(*arguments: _typing.Any) -> _torch.Tensor:
            """Also the fake implementation, so that a compiler is never wrong about the strides."""
            return _torch.empty_like(arguments[count - 1])

        fields = [f"Tensor {tensor}" for tensor in tensors] + [f"{t.__name__} {key}" for key, t in options.items()]
        schema = f"({', '.join(fields)}) -> Tensor"
        operator = _torch.library.custom_op(f"pyhipdnn::{name}", run, mutates_args=(), schema=schema)
        operator.register_fake(allocate)
        return operator

    def save(ctx: _typing.Any, inputs: tuple[_typing.Any, ...], output: _torch.Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.options = inputs[1:]

    def gradients(ctx: _typing.Any, dy: _torch.Tensor) -> tuple[_torch.Tensor | None, ...]:
        if _torch.is_grad_enabled():  # someone wants a second derivative
            (dx,) = _differentiated(lambda x: definition(x, *ctx.options), [True], dy, *ctx.saved_tensors)
        else:
            dx = gradient(dy, *ctx.saved_tensors, *ctx.options)
        return dx, *(None for _ in options)

    definition, gradient = _definitions.DEFINITIONS[name], define(f"{name}_backward", ("dy", "x"), backward)
    define(name, ("x",), forward).register_autograd(gradients, setup_context=save)
    operator: _Function = getattr(_torch.ops.pyhipdnn, name).default

    def call(x: _torch.Tensor, *values: object) -> _torch.Tensor:
        if _definitions.needs_definition():
            _check(name, x.dim(), dict(zip(options, values, strict=True)))
            return definition(x, *values)
        _refuse_tangent("x", x)  # forward mode would take a custom operator's derivative to be 0
        return operator(x, *values)

    return call


_normalise = _register(
    "local_response_norm",
    {"size": int, "alpha": float, "beta": float, "k": float, "mode": str, "convention": str, "channel_axis": int},
    _lrn.local_response_norm,
    _lrn.local_response_norm_backward,
)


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
        node: _torch.Tensor = _definitions.lrn_node(input, size, alpha, beta, k)
        return node
    if input.dim() > 5 and mode == "across" and channel_axis == 1:
        return _normalise(input.flatten(2), size, alpha, beta, k, mode, convention, 1).reshape(input.shape)
    return _normalise(input, size, alpha, beta, k, mode, convention, channel_axis)


_torch.fx.wrap("local_response_norm")  # symbolic tracing cannot follow its test of the rank


class LocalResponseNorm(_torch.nn.LocalResponseNorm):
    """A drop-in for `torch.nn.LocalResponseNorm(size, alpha=1e-4, beta=0.75, k=1.0)`."""

    def forward(self, input: _torch.Tensor) -> _torch.Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


def _activation(name: str) -> _Function:
    defaults = _ACTIVATIONS[name]

    def backward(dy: _torch.Tensor, x: _torch.Tensor, out: _torch.Tensor, **parameters: float | str) -> _typing.Any:
        return _activations.activate_backward(dy, x, _activations._activation(name, **parameters), out=out)

    forward = getattr(_activations, name)
    operator = _register(name, {key: type(value) for key, value in defaults.items()}, forward, backward)

    def function(x: _torch.Tensor, /, **parameters: float | str) -> _torch.Tensor:
        if any(key not in defaults for key in parameters):
            _Activation(name, **parameters)  # raises, with the names that it takes
        return operator(x, *{**defaults, **parameters}.values())

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{forward.__doc__} It takes the parameters of `pyhipdnn.{name}`."
    return function


_FUNCTIONS = {name: _activation(name) for name in _ACTIVATIONS}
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


def activate(x: _torch.Tensor, /, activation: str | _Activation) -> _torch.Tensor:
    """Apply an activation, given by name or as a `pyhipdnn.Activation`, to every element."""
    if isinstance(activation, _Activation):
        return _FUNCTIONS[activation.name](x, **activation.parameters)
    if not isinstance(activation, str) or activation not in _FUNCTIONS:
        _Activation(activation)  # raises, with the names that there are
    return _FUNCTIONS[activation](x)
