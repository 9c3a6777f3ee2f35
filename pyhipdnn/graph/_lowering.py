"""From a graph to steps: each fusion's first node says which."""

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._emitter import Emitter, FusedTail
from pyhipdnn.graph._fusion import fuse
from pyhipdnn.graph._hipdnn_json import read_json
from pyhipdnn.graph._operations import OPERATIONS
from pyhipdnn.graph._passes.chains import fuse_chains
from pyhipdnn.graph._tensors import Declared
from pyhipdnn.graph._views import Buffer, Step, View


def lower(graph: Description) -> list[Step]:
    """Raises ValueError for a graph that is incomplete, and NotSupportedError for work that we do not have."""
    _check_runnable(graph)
    buffers: dict[int, Buffer] = {}

    def view(declared: Declared) -> View:
        if declared.uid not in buffers:
            buffers[declared.uid] = _buffer(declared)
        return buffers[declared.uid].view()

    steps = []
    for fusion in fuse(graph):
        nodes, head = tuple(fusion.nodes), fusion.nodes[0]
        outputs = head.outputs | {next(iter(head.outputs)): nodes[-1].output}
        operands = fusion.inputs | {role: graph.tensors[uid] for role, uid in outputs.items()}
        bias, residual = (view(summand) if summand else None for summand in (fusion.bias, fusion.residual))
        wants_float64 = any("float64" in (n.compute_data_type, graph.tensors[n.output].data_type) for n in nodes)
        plan = Emitter(nodes, FusedTail(bias, residual, fusion.activation), wants_float64=wants_float64)
        OPERATIONS[head.operation].lower(plan, head, {role: view(tensor) for role, tensor in operands.items()})
        steps += plan.finish()
    return fuse_chains(steps)


def problems_of_json(text: str) -> list[Problem]:
    """The problems that a plan of the graph would run, in order. Raises ValueError or NotSupportedError."""
    return [step.problem for step in lower(read_json(text))]


def _buffer(declared: Declared) -> Buffer:
    tensor = declared.tensor
    if declared.virtual or declared.is_constant:
        tensor = Tensor.dense(tensor.dtype, tensor.shape, declared.order)
    return Buffer(tensor, declared, (lambda: declared.constant) if declared.is_constant else None)


def _check_runnable(graph: Description) -> None:
    if not graph.given_nodes:
        raise ValueError("the graph has no nodes")
    reads = graph.reads()
    for node in graph.given_nodes:
        for role, uid in (node.inputs | node.outputs).items():
            tensor, allowed = graph.tensors[uid], OPERATIONS[node.operation].dtypes(node, role)
            if tensor.virtual and uid not in graph.writers and not tensor.is_constant:
                raise ValueError(f"{node} reads the virtual tensor {tensor}, which no node writes")
            is_whole_number = tensor.is_constant and tensor.data_type in ("int32", "int64")
            if tensor.data_type not in allowed and not is_whole_number:
                raise NotSupportedError(f"{tensor} has dtype {tensor.data_type}; {node} takes {', '.join(allowed)}")
        if all(graph.tensors[uid].virtual and not reads[uid] for uid in node.outputs.values()):
            result = graph.tensors[node.output]
            raise ValueError(f"{node} writes the virtual tensor {result}, which no node reads; make it an output")
