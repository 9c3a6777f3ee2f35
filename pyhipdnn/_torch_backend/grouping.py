"""Finds the stretches in a graph whose layers are replaced, and gives each its memory order."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from pyhipdnn._torch_backend import convolutions, norms
from pyhipdnn._torch_backend.autograd import Order
from pyhipdnn._torch_backend.replacement import Replacement
from pyhipdnn._torch_backend.stretch import Stretch
from pyhipdnn._torch_backend.stretch_plan import Member, Value

_USUAL_LAYERS, _MOST_LAYERS = 12, 32
"""A stretch frees what it kept only when its whole backward pass is queued, so a longer one raises the peak memory."""
_CONVOLUTIONS = (convolutions.conv, convolutions.conv_transpose)
_KEEP_THEIR_INPUT = (*_CONVOLUTIONS, norms.batch_norm, norms.group_norm, norms.instance_norm, norms.layer_norm)
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)


@dataclasses.dataclass(frozen=True)
class _Image:
    """An image from outside a stretch. It is an input of its own for each way in which it is wanted."""

    node: Node
    order: Order
    dtype: torch.dtype


def group(graph: Graph) -> None:
    stretches = [stretch for run in list(_runs(graph)) for stretch in _stretches(run)]
    turned = {node for stretch in stretches if _gains_from_channels_last(stretch) for node in stretch}
    stay_turned = {node for node in turned if turned.issuperset(node.users)}
    orders = [_CHANNELS_LAST if last in stay_turned else _call(last).order for *_, last in stretches]
    for node in turned:
        node.target = dataclasses.replace(_call(node), order=_CHANNELS_LAST)
    for stretch, order in zip(stretches, orders, strict=True):
        _merge(graph, stretch, order)


def example_of(node: Any) -> Any:
    """What Dynamo worked out that the node gives, autocast included."""
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _call(node: Node) -> Replacement:
    assert isinstance(node.target, Replacement)
    return node.target


def _is_layer(node: Node) -> bool:
    takes_tensors = all(isinstance(example_of(each), Tensor) for each in node.all_input_nodes)
    return isinstance(node.target, Replacement) and takes_tensors


def _is_count(node: Node) -> bool:
    """Such as a batch norm's `num_batches_tracked.add_(1)`. No layer reads integers, so it can go before them."""
    if not (node.op == "call_method" and node.target == "add_" and node.args[1:] == (1,)) or node.users or node.kwargs:
        return False
    counter: Any = node.args[0]
    return counter.op == "placeholder" and len(counter.users) == 1 and example_of(counter).dtype == torch.int64


def _runs(graph: Graph) -> Iterator[list[Node]]:
    """Layers with nothing between them but counts, which become one call."""
    layers, counts = list[Node](), list[Node]()
    for node in list(graph.nodes):
        if _is_layer(node) or _is_count(node):
            (layers if _is_layer(node) else counts).append(node)
            continue
        if layers and counts:
            with graph.inserting_before(layers[0]):
                graph.call_function(torch._foreach_add_, ([count.args[0] for count in counts], 1))
            for count in counts:
                graph.erase_node(count)
        yield layers
        layers, counts = [], []


def _stretches(run: Sequence[Node]) -> Iterator[Sequence[Node]]:
    start = 0
    while start < len(run):
        lengths = list(_possible_lengths(run[start : start + _MOST_LAYERS])) or [1]
        length = next((n for n in lengths if n >= _USUAL_LAYERS), lengths[-1])
        if length > 1:
            yield run[start : start + length]
        start += length


def _possible_lengths(layers: Sequence[Node]) -> Iterator[int]:
    """Only the last result may leave a stretch. And it keeps its inputs, so its layers must keep them anyway."""
    members, kept = set[Node](), set[_Image]()
    for node in layers:
        residual, x = node.args[:2]
        if example_of(node).requires_grad != example_of(layers[0]).requires_grad:  # a frozen start keeps nothing
            return
        if _call(node).make in _KEEP_THEIR_INPUT:
            kept.add(_wanted(node, x))
        if not all(each is None or each in members or _wanted(node, each) in kept for each in (residual, x)):
            return
        members.add(node)
        if all(each.users and members >= each.users.keys() for each in members - {node}):
            yield len(members)


def _wanted(node: Node, argument: Any) -> _Image:
    return _Image(argument, _call(node).order, _call(node).dtype)


def _gains_from_channels_last(stretch: Sequence[Node]) -> bool:
    """On matrix units each convolution would otherwise copy its operands there and back."""
    calls, device = list(map(_call, stretch)), example_of(stretch[0]).device
    if device.type != "cuda" or any(call.order != _CHANNELS_FIRST or call.dtype.itemsize != 2 for call in calls):
        return False
    # MIOpen is quickest in channels-last on Instinct cards, but not on Radeons, whose wavefronts have 32 lanes.
    is_radeon = torch.version.hip and torch.cuda.get_device_properties(device).warp_size == 32
    return not is_radeon and sum(call.make in _CONVOLUTIONS for call in calls) > 1


def _operands(node: Node, stretch: Sequence[Node]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    images = [each if each is None or each in stretch else _wanted(node, each) for each in node.args[:2]]
    return (*images, *node.args[2:]), dict(node.kwargs)


def _tensors_in(operands: Any) -> list[Node | _Image]:
    return [each for each in tree_leaves(operands) if isinstance(each, Node | _Image)]


def _merge(graph: Graph, stretch: Sequence[Node], order: Order) -> None:
    operands = {node: _operands(node, stretch) for node in stretch}
    last_reader = {tensor: node for node in stretch for tensor in _tensors_in(operands[node])}
    inputs = [tensor for tensor in last_reader if tensor not in stretch]
    values = {tensor: Value(number) for number, tensor in enumerate([*inputs, *stretch])}
    members = []
    for node in stretch:
        arguments, keywords = tree_map_only((Node, _Image), values.__getitem__, operands[node])
        finished = [values[tensor].number for tensor, reader in last_reader.items() if reader is node]
        members.append(Member(_call(node), arguments, keywords, finished))
    entries = [(number, x.order, x.dtype) for number, x in enumerate(inputs) if isinstance(x, _Image)]
    with graph.inserting_after(stretch[-1]):
        given = tuple(x.node if isinstance(x, _Image) else x for x in inputs)
        merged = graph.call_function(Stretch(members, entries, order), given)
    merged.meta = stretch[-1].meta
    stretch[-1].replace_all_uses_with(merged)
    for node in reversed(stretch):
        graph.erase_node(node)
