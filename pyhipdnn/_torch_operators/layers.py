"""One layer as the operators `torch.ops.pyhipdnn.<name>` and `<name>_backward`, joined to autograd."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyhipdnn._core import tensor as descriptions
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.checks import dtype as checked_dtype
from pyhipdnn._core.problem import OPERATORS
from pyhipdnn._torch_backend.autograd import Order, differentiated, in_order, is_plain
from pyhipdnn._torch_operators import elementwise
from pyhipdnn._torch_operators.definitions import needs_definition, norms, products, sampling
from pyhipdnn._torch_operators.definitions.parts import pinned
from pyhipdnn._torch_operators.gradients import GRADIENTS, KEPT_RESULTS, has_kernels
from pyhipdnn._torch_operators.options import decoded, encoded, example

Named = dict[str, Any]
_PRODUCTS = ("conv", "conv_transpose", "linear")


def _order_like(x: Tensor, rank: int) -> Order:
    """Of a result. The same rule serves real and traced calls, so that a compiler is never wrong about the strides."""
    is_channels_last = rank == x.dim() > 2 and x.shape[1] > 1 and x.stride(1) == 1 and not x.is_contiguous()
    return (0, *range(2, rank), 1) if is_channels_last else tuple(range(rank))


def _empty(like: Tensor, x: Tensor) -> Tensor:
    return torch.empty_permuted(like.shape, _order_like(x, like.dim()), dtype=like.dtype, device=like.device)


def _each(results: Any) -> list[Tensor]:
    return list(results) if isinstance(results, tuple) else [results]


class LayerOperators:
    """Its operator takes the inputs and the `encoded` options, and changes none of them.

    It gives a list: the function's results, and then new values for the inputs that the function updates.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name, self._function = (name := function.__name__), function
        self.kind = next(kind for kind in OPERATORS.values() if kind.function == name)
        self._definition = next(getattr(part, name) for part in (products, norms, sampling) if hasattr(part, name))
        given = inspect.signature(function)
        self.signature = given.replace(
            parameters=[p for p in given.parameters.values() if p.name not in ("out", "engine")]
        )
        inputs = ", ".join(f"Tensor? {name}" for name in self.kind.INPUTS)
        forward = self._define(name, inputs, self._run, self._traced)
        forward.register_autograd(self._backward, setup_context=self._save)
        fields = f"Tensor dy, Tensor[] results, int[] needed, {inputs}"
        self._define(f"{name}_backward", fields, self._run_backward, self._traced_backward)
        self._operator = getattr(torch.ops.pyhipdnn, name).default
        self._backward_operator = getattr(torch.ops.pyhipdnn, f"{name}_backward").default

    @staticmethod
    def _define(name: str, fields: str, run: Callable[..., Any], traced: Callable[..., Any]) -> Any:
        schema = f"({fields}, SymInt[] symbols, str options) -> Tensor[]"
        operator = torch.library.custom_op(f"pyhipdnn::{name}", run, mutates_args=(), schema=schema)
        operator.register_fake(traced)
        return operator

    def _named(self, arguments: Sequence[Any]) -> tuple[Named, Named]:
        return dict(zip(self.kind.INPUTS, arguments, strict=False)), decoded(*arguments[-2:])

    def call(self, *arguments: Any, **keywords: Any) -> list[Tensor]:
        """Takes the public function's arguments."""
        bound = self.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        options, later = bound.arguments, None
        inputs = {name: options.pop(name) for name in self.kind.INPUTS}
        for name, value in inputs.items():
            if not isinstance(value, Tensor) and (value is not None or name == "x"):
                raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
        if self.name in _PRODUCTS:
            inputs = _autocast(inputs)
            if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs.values()):
                later, options["activation"] = options["activation"], None  # its gradient needs the value before it
        operator = self._defined if needs_definition() else self._operator
        results: list[Tensor] = list(operator(*inputs.values(), *encoded(options)))
        with torch.no_grad():
            for name in reversed(self.kind.UPDATED):
                if inputs[name] is not None:
                    inputs[name].copy_(results.pop())
        return results if later is None else [elementwise.activate(results[0], later)]

    def _run(self, *arguments: Any) -> list[Tensor]:
        inputs, options = self._named(arguments)
        updated = {name: inputs[name].clone() for name in self.kind.UPDATED if inputs[name] is not None}
        by_position = [inputs.pop(name) for name in self.kind.INPUTS[: self.kind.POSITIONAL]]
        with torch.no_grad():
            results = _each(self._function(*by_position, **inputs | updated, **options))
        return [in_order(y, _order_like(arguments[0], y.dim())) for y in (*results, *updated.values())]

    def _defined(self, *arguments: Any) -> list[Tensor]:
        """Raises for the arguments that our function refuses."""
        (inputs, options), (symbols, text) = self._named(arguments), arguments[-2:]
        described: Named = {name: None if x is None else _described(name, x) for name, x in inputs.items()}
        problem = self.kind(**described, **decoded(list(map(example, symbols)), text))
        if others := encoded({name: value for name, value in options.items() if name != "size"})[0]:
            # The definitions take these lengths from the problem.
            for symbol in others:
                int(symbol)  # Dynamo guards it
            inputs["x"] = pinned(inputs["x"])
        with torch.autocast(arguments[0].device.type.replace("meta", "cpu"), enabled=False):
            return _each(self._definition(problem, options, **inputs))

    def _traced(self, *arguments: Any) -> list[Tensor]:
        return [_empty(y, arguments[0]) for y in self._defined(*arguments)]

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        named, options = self._named(inputs)
        # What the gradient does not read is not kept, and so the caller may change it in place.
        unread = self.kind.UPDATED if options.get("activation") else (*self.kind.UPDATED, "residual")
        results = output[KEPT_RESULTS.get(self.name, slice(0))]
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*(None if name in unread else x for name, x in named.items()), *results)
        ctx.options = inputs[-2:]

    def _backward(self, ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
        dy, names, kept = gradients[0], self.kind.INPUTS, ctx.saved_tensors
        inputs, results = kept[: len(names)], list(kept[len(names) :])
        asked = [n for n in range(len(names)) if ctx.needs_input_grad[n]]
        found = {n: dy for n in asked if inputs[n] is None and names[n] == "residual"}
        needed = [n for n in asked if inputs[n] is not None]
        is_usual = not torch.is_grad_enabled() and not _is_batched(dy)  # else someone wants a second derivative
        if needed and is_usual and has_kernels(self.name, [names[n] for n in needed], decoded(*ctx.options)):
            found |= zip(needed, self._backward_operator(dy, results, needed, *inputs, *ctx.options), strict=True)
        elif needed:
            flags = [n in needed for n in range(len(names))]
            each = differentiated(lambda *inputs: self._defined(*inputs, *ctx.options)[0], flags, dy, *inputs)
            found |= {n: each[n] for n in needed}
        symbols = [None] * len(ctx.options[0]) if isinstance(ctx.needs_input_grad[-2], list) else None
        return *map(found.get, range(len(names))), symbols, None

    def _run_backward(self, dy: Tensor, results: list[Tensor], needed: list[int], *arguments: Any) -> list[Tensor]:
        (inputs, options), names = self._named(arguments), [self.kind.INPUTS[n] for n in needed]
        with torch.no_grad():
            dy = in_order(dy, _order_like(inputs["x"], dy.dim()))
            found = GRADIENTS[self.name](names, dy, inputs, results, options)
        pairs = [(found[name], inputs[name]) for name in names]
        return [in_order(dx.to(x.dtype).reshape(x.shape), _order_like(x, x.dim())) for dx, x in pairs]

    def _traced_backward(self, dy: Tensor, results: list[Tensor], needed: list[int], *arguments: Any) -> list[Tensor]:
        return [_empty(arguments[n], arguments[n]) for n in needed]


def _described(name: str, x: Tensor) -> descriptions.Tensor:
    dtype = checked_dtype(name, str(x.dtype).removeprefix("torch."), descriptions.FLOAT_DTYPES)
    return descriptions.Tensor.dense(dtype, tuple(map(example, x.shape)))


def _autocast(inputs: Named) -> Named:
    """As PyTorch casts the arguments of its own products."""
    place = inputs["x"].device.type
    if place == "meta" or not torch.is_autocast_enabled(place):
        return inputs
    narrow = torch.get_autocast_dtype(place)
    return {
        name: x.to(narrow) if x is not None and x.is_floating_point() and x.dtype != torch.float64 else x
        for name, x in inputs.items()
    }


def _is_batched(dy: Tensor) -> bool:
    return type(dy) is Tensor and not is_plain(dy)


_LAYERS: dict[str, LayerOperators] = {}


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call(name: str, /, *arguments: Any, **keywords: Any) -> list[Tensor]:
    """Dynamo keeps this call whole, and can hand it only tensors, numbers, strings and their containers."""
    if isinstance(activation := keywords.get("activation"), dict):
        fields: Named = {key: float(v) if isinstance(v, torch.SymFloat) else v for key, v in activation.items()}
        keywords["activation"] = Activation(**fields)
    return _LAYERS[name].call(*arguments, **keywords)


_untraced_call = torch.compiler.disable(lambda *given, **named: _call(*given, **named))  # type: ignore[no-untyped-call, unused-ignore]


def with_autograd(original: Callable[..., Any], results: Any = None) -> Callable[..., Any]:
    """The public function for tensors. `results` is the named tuple for several."""
    name = original.__name__
    _LAYERS[name] = LayerOperators(original)

    def function(*arguments: Any, **keywords: Any) -> Any:
        if isinstance(activation := keywords.get("activation"), Activation):
            keywords["activation"] = {"name": activation.name, **activation.parameters}
        # Dynamo would make a tensor of a NumPy number.
        has_numpy = any(isinstance(each, (np.generic, np.ndarray)) for each in (*arguments, *keywords.values()))
        found = (_untraced_call if has_numpy else _call)(name, *arguments, **keywords)
        return found[0] if len(found) == 1 else results(*found)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "pyhipdnn.torch", original.__doc__
    function.__signature__ = _LAYERS[name].signature  # type: ignore[attr-defined]
    return function
