"""Both passes of a stretch, for one signature of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from pyhipdnn._arrays.torch_arrays import TORCH
from pyhipdnn._core.tensor import FLOAT_DTYPES, FULL_ALIGNMENT, dense_steps
from pyhipdnn._engines.chain import Slot, padded
from pyhipdnn._torch_backend.autograd import Order, TorchLayer, in_order
from pyhipdnn._torch_backend.deferred import Deferred, Tape
from pyhipdnn._torch_backend.launcher import Launcher
from pyhipdnn._torch_backend.replacement import Replacement
from pyhipdnn.graph._views import Buffer


@dataclass(frozen=True)
class Value:
    """A tensor among a member's arguments. The stretch's inputs count first, and then its members' results."""

    number: int


class Member(NamedTuple):
    replacement: Replacement
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    last_to_read: Sequence[int]
    """The values that no later member needs."""

    def call(self, function: Callable[..., Any], values: Sequence[Any] | Mapping[int, Any]) -> Any:
        arguments: Any = map_aggregate(
            (self.arguments, self.keywords), lambda each: values[each.number] if isinstance(each, Value) else each
        )
        return function(*arguments[0], **arguments[1])


class Layout(NamedTuple):
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.steps, dtype=self.dtype, device=self.device)

    def of(self, tensor: Tensor) -> Tensor:
        """The tensor, or a copy of it if it lies otherwise."""
        fits = (tensor.shape, tensor.stride(), tensor.dtype, tensor.device) == self and not tensor.is_neg()
        return tensor if fits and tensor.data_ptr() % FULL_ALIGNMENT == 0 else self.new().copy_(tensor)


class Taped(NamedTuple):
    layer: TorchLayer
    order: Order
    result: Deferred
    kept: Sequence[Any]


class StretchPlan:
    """Raises one of the REFUSALS, before anything has run, if a layer does.

    What the backward pass needs, besides the inputs and the result, is packed into one array. Both launchers take the
    addresses of the inputs, the result and that array. The backward one then takes dy's, and the gradients'.
    """

    def __init__(self, members: Sequence[Member], inputs: Sequence[Tensor]) -> None:
        tape, device = Tape(inputs[0].device), TORCH.device(inputs[0])
        given = [_placeholder(tape, tensor) for tensor in inputs]
        taped = _forward(members, given)
        y, forward_steps = taped[-1].result, tape.take_steps()
        dy = tape.new(y.view.tensor)
        gradients = _own_gradients(given, _backward(taped, dy) if y.requires_grad else {}, dy)
        backward_steps = tape.take_steps()

        written = {buffer for step in forward_steps for buffer in step.written}
        read = dict.fromkeys(view.buffer for step in backward_steps for view in step.read.values())
        places = _numbered([*given, y], 0)
        packed, size = _packed([b for b in read if b in written and b not in places], len(given) + 1)
        self._forward_launcher = Launcher(forward_steps, places | packed, device)
        of_gradients = _numbered([dy, *gradients.values()], len(given) + 2)
        self._backward_launcher = Launcher(backward_steps, places | packed | of_gradients, device)

        self._inputs = [Layout(x.shape, x.stride(), x.dtype, x.device) for x in inputs]
        self._result = Layout(y.shape, dense_steps(y.shape, taped[-1].order), y.dtype, tape.device)
        self._packed = Layout((size,), (1,), torch.uint8, tape.device)
        self._keeps_result, self._has_gradient = y.view.buffer in read, [x in gradients for x in given]
        differentiable = {x.origin or x for each in taped for x in each.layer.inputs if x is not None}
        self.is_statistic = [x not in differentiable for x in given]
        """For each input, whether it is a running statistic, which autograd must not watch."""

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None, Tensor]:
        """The result, the same again if the backward pass needs it, and the packed array."""
        y, packed = self._result.new(), self._packed.new()
        self._forward_launcher([*map(Tensor.data_ptr, (*inputs, y, packed))])
        return y, y if self._keeps_result else None, packed

    def backward(self, inputs: Sequence[Tensor], y: Tensor | None, packed: Tensor, dy: Tensor) -> list[Tensor | None]:
        """A hook on saved tensors may have moved them, so none is trusted to lie as it did."""
        arrays: list[Tensor | None] = [layout.of(x) for layout, x in zip(self._inputs, inputs, strict=True)]
        arrays += [y if y is None else self._result.of(y), self._packed.of(packed), self._result.of(dy)]
        pairs = zip(self._inputs, self._has_gradient, strict=True)
        gradients = [layout.new() if has_one else None for layout, has_one in pairs]
        addresses = [0 if array is None else array.data_ptr() for array in arrays]
        self._backward_launcher(addresses + [each.data_ptr() for each in gradients if each is not None])
        return gradients


def _placeholder(tape: Tape, tensor: Tensor) -> Deferred:
    with torch.no_grad():
        TORCH.admit("an input", tensor)
    described = TORCH.tensor("an input", tensor, FLOAT_DTYPES)
    if tensor.device != tape.device or described.like() != described or not described.size:
        raise ValueError("an input is empty, has gaps, is not aligned or is on another device")
    made = tape.new(described)
    made.requires_grad = tensor.requires_grad and torch.is_grad_enabled()
    return made


def _forward(members: Sequence[Member], inputs: Sequence[Deferred]) -> list[Taped]:
    values, taped = list(inputs), []
    for member in members:
        layer, order = member.call(member.replacement.layer, values), member.replacement.order
        y, kept = layer.forward(*layer.inputs)
        result: Any = in_order(y, order)
        result.requires_grad, result.origin = any(x.requires_grad for x in layer.inputs if x), None
        taped.append(Taped(layer, order, result, [result if each is y else each for each in kept]))
        values.append(result)
    return taped


def _backward(taped: Sequence[Taped], dy: Deferred) -> dict[Deferred, Any]:
    gradients: dict[Deferred, Any] = {taped[-1].result: dy}
    for layer, order, result, kept in reversed(taped):
        if result.requires_grad:
            needed = [bool(x and x.requires_grad) for x in layer.inputs]
            found: Any = layer.backward(needed, in_order(gradients.pop(result), order, result.dtype), *kept)
            for x, is_needed, dx in zip(layer.inputs, needed, found, strict=False):
                if is_needed:
                    source = x.origin or x
                    share = dx.laid_out(source.view.tensor)
                    gradients[source] = gradients[source] + share if source in gradients else share
    return gradients


def _own_gradients(inputs: Sequence[Deferred], found: dict[Deferred, Any], dy: Deferred) -> dict[Deferred, Deferred]:
    """In the order of the inputs, and each in a buffer of its own."""
    taken, gradients = {dy.view.buffer}, {}
    for x in filter(found.get, inputs):
        buffer, tensor = found[x].view.buffer, x.view.tensor
        gradients[x] = found[x].laid_out(tensor, copy=buffer in taken or buffer.tensor.size != tensor.size)
        taken.add(buffer)
    return gradients


def _numbered(arrays: Sequence[Deferred], first: int) -> dict[Buffer, Slot]:
    return {array.view.buffer: Slot(number) for number, array in enumerate(arrays, first)}


def _packed(buffers: Sequence[Buffer], number: int) -> tuple[dict[Buffer, Slot], int]:
    """One after another in the array of this number, and its size."""
    places, size = {}, 0
    for buffer in buffers:
        places[buffer], size = Slot(number, size), size + padded(buffer.tensor.nbytes)
    return places, size
