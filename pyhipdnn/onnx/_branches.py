"""Turns each If into the nodes of both its branches. A plan takes one, so the condition must follow from shapes.

PyTorch writes an If for `squeeze` wherever it does not know a length, as in its own LRN.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnx

Conditions = tuple[tuple[str, bool], ...]
"""Each value's name and the truth that it must have, from the outermost If on."""


class Conditional(NamedTuple):
    proto: onnx.NodeProto
    conditions: Conditions


def _branches(node: onnx.NodeProto) -> list[tuple[bool, onnx.GraphProto]]:
    is_if = node.op_type == "If" and node.domain in ("", "ai.onnx")
    return [(each.name == "then_branch", each.g) for each in node.attribute] if is_if else []


def graphs_within(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """It comes first itself."""
    yield graph
    for node in graph.node:
        for _, branch in _branches(node):
            yield from graphs_within(branch)


def flattened(graph: onnx.GraphProto, conditions: Conditions = ()) -> Iterator[Conditional]:
    for node in graph.node:
        if not (branches := _branches(node)):
            yield Conditional(node, conditions)
        for truth, branch in branches:
            own, make = (*conditions, (node.input[0], truth)), onnx.helper.make_node
            yield from (Conditional(make("Constant", [], [t.name], value=t), own) for t in branch.initializer)
            yield from flattened(branch, own)
            for inner, outer in zip(branch.output, node.output, strict=True):
                yield Conditional(make("Identity", [inner.name], [outer], node.name), own)
