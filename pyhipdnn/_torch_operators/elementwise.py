"""LRN and the activations. Each option is a field of their operators' schemas."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyhipdnn._core.activations import ACTIVATIONS, Activation
from pyhipdnn._core.tensor import Tensor as Description
from pyhipdnn._ops.activation import functions as activations
from pyhipdnn._ops.lrn import functions as lrn
from pyhipdnn._ops.lrn.problem import LRN
from pyhipdnn._torch_backend.autograd import differentiated
from pyhipdnn._torch_operators.definitions import needs_definition
from pyhipdnn._torch_operators.definitions.elementwise import DEFINITIONS

Function: TypeAlias = Callable[..., Tensor]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _check(name: str, rank: int, options: dict[str, Any]) -> None:
    """As our kernels' way would."""
    if name == "local_response_norm":
        LRN(x=Description.dense("float64", (1,) * rank), **options)
    else:
        Activation(name, **options)


def _register(name: str, options: dict[str, type], forward: Function, backward: Function) -> Function:
    """Define the operators for `forward(x, **options, out=)` and `backward(dy, x, **options, out=)`."""

    def define(name: str, tensors: tuple[str, ...], function: Function) -> Any:
        count = len(tensors)

        def run(*arguments: Any) -> Tensor:
            with torch.no_grad():
                keywords = dict(zip(options, arguments[count:], strict=True))
                return function(*arguments[:count], **keywords, out=allocate(*arguments))

        def allocate(*arguments: Any) -> Tensor:
            """Also the fake implementation, so that a compiler is never wrong about the strides."""
            return torch.empty_like(arguments[count - 1])

        fields = [f"Tensor {tensor}" for tensor in tensors] + [f"{t.__name__} {key}" for key, t in options.items()]
        schema = f"({', '.join(fields)}) -> Tensor"
        operator = torch.library.custom_op(f"pyhipdnn::{name}", run, mutates_args=(), schema=schema)
        operator.register_fake(allocate)
        return operator

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.options = inputs[1:]

    def gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # someone wants a second derivative
            (dx,) = differentiated(lambda x: definition(x, *ctx.options), [True], dy, *ctx.saved_tensors)
        else:
            dx = gradient(dy, *ctx.saved_tensors, *ctx.options)
        return dx, *(None for _ in options)

    definition, gradient = DEFINITIONS[name], define(f"{name}_backward", ("dy", "x"), backward)
    define(name, ("x",), forward).register_autograd(gradients, setup_context=save)
    operator: Function = getattr(torch.ops.pyhipdnn, name).default

    def call(x: Tensor, *values: object) -> Tensor:
        if needs_definition():
            _check(name, x.dim(), dict(zip(options, values, strict=True)))
            return definition(x, *values)
        return operator(x, *values)

    return call


normalise = _register(
    "local_response_norm",
    {"size": int, "alpha": float, "beta": float, "k": float, "mode": str, "convention": str, "channel_axis": int},
    lrn.local_response_norm,
    lrn.local_response_norm_backward,
)


def _activation(name: str) -> Function:
    defaults = ACTIVATIONS[name]

    def backward(dy: Tensor, x: Tensor, out: Tensor, **parameters: float | str) -> Any:
        return activations.activate_backward(dy, x, activations._activation(name, **parameters), out=out)

    forward = getattr(activations, name)
    operator = _register(name, {key: type(value) for key, value in defaults.items()}, forward, backward)

    def function(x: Tensor, /, **parameters: float | str) -> Tensor:
        if any(key not in defaults for key in parameters):
            Activation(name, **parameters)  # raises, with the names that it takes
        return operator(x, *{**defaults, **parameters}.values())

    function.__name__ = function.__qualname__ = name
    function.__module__ = "pyhipdnn.torch"
    function.__doc__ = f"{forward.__doc__} It takes the parameters of `pyhipdnn.{name}`."
    return function


FUNCTIONS = {name: _activation(name) for name in ACTIVATIONS}


def activate(x: Tensor, /, activation: str | Activation) -> Tensor:
    """Apply an activation, given by name or as a `pyhipdnn.Activation`, to every element."""
    if isinstance(activation, Activation):
        return FUNCTIONS[activation.name](x, **activation.parameters)
    if not isinstance(activation, str) or activation not in FUNCTIONS:
        Activation(activation)  # raises, with the names that there are
    return FUNCTIONS[activation](x)
