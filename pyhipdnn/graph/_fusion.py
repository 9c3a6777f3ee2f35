"""Finds the runs of nodes that one problem covers: `activation(head + bias + residual)`."""

from dataclasses import dataclass

from pyhipdnn._core.activations import Activation
from pyhipdnn._core.tensor import FLOAT_DTYPES
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.pointwise import FORWARD_MODES
from pyhipdnn.graph._tensors import Declared, widest

_TAKE_A_BIAS = ("conv_fprop", "add")
_HEADS = (*_TAKE_A_BIAS, "batchnorm", "batchnorm_inference", "batchnorm_inference_variance_ext")


@dataclass
class Fusion:
    nodes: list[Node]
    inputs: dict[str, Declared]
    """The first node's, less the operand of an add that has become the bias or the residual."""
    bias: Declared | None = None
    residual: Declared | None = None
    activation: Activation | None = None

    def take_summand(self, summand: Declared, dims: tuple[int, ...]) -> bool:
        may_be_bias = self.nodes[0].kind in _TAKE_A_BIAS and summand.tensor.dtype in FLOAT_DTYPES
        if may_be_bias and not self.bias and is_per_channel(summand.dims, dims):
            self.bias = summand
        elif not self.residual:
            self.residual = summand
        else:
            return False
        return True


def is_per_channel(shape: tuple[int, ...], dims: tuple[int, ...]) -> bool:
    """Whether `shape`, broadcast to `dims`, varies along axis 1 at most."""
    aligned = enumerate(shape, len(dims) - len(shape))
    return len(dims) > 1 and shape != dims and all(n == 1 or axis == 1 for axis, n in aligned)


def fuse(graph: Description) -> list[Fusion]:
    """Every node in one fusion, in an order that can run. It looks at each node once."""
    reads = graph.reads()
    by_result: dict[int, Fusion] = {}
    fixed: set[int] = set()  # the results of nodes whose other outputs have been read, so that they cannot run later
    for node in graph.nodes():
        fixed.update(w.output for uid in node.inputs.values() if (w := graph.writers.get(uid)) and w.output != uid)
        for role, uid in node.inputs.items():
            is_private = uid in by_result and graph.tensors[uid].virtual and reads[uid] == 1
            if (
                is_private
                and by_result[uid].nodes[0].output not in fixed
                and _extend(by_result[uid], node, role, graph)
            ):
                # It moves to the place of its last node, where that node's other input is ready too.
                by_result[node.output] = by_result.pop(uid)
                break
        else:
            by_result[node.output] = _begin(node, graph)
    return list(by_result.values())


def _begin(node: Node, graph: Description) -> Fusion:
    fusion = Fusion([node], {role: graph.tensors[uid] for role, uid in node.inputs.items()})
    if node.kind == "add":
        dims = graph.tensors[node.output].dims
        summand = fusion.inputs.pop("in_1" if fusion.inputs["in_0"].dims == dims else "in_0")
        fusion.take_summand(summand, dims)
    return fusion


def _extend(fusion: Fusion, node: Node, role: str, graph: Description) -> bool:
    """Adds `node`, whose input `role` is the fusion's result, if the fusion's problem has room for it."""
    link, result = graph.tensors[node.inputs[role]], graph.tensors[node.output]
    if fusion.nodes[0].kind not in _HEADS or fusion.activation or link.dims != result.dims:
        return False
    if link.data_type not in FLOAT_DTYPES or widest((link.tensor.dtype, result.tensor.dtype)) != link.tensor.dtype:
        return False  # the whole fusion would have to run in the wider dtype
    if node.kind in FORWARD_MODES:
        fusion.activation = node.attributes.activation
    elif node.kind != "add" or not fusion.take_summand(
        graph.tensors[node.inputs["in_1" if role == "in_0" else "in_0"]], result.dims
    ):
        return False
    fusion.nodes.append(node)
    return True
