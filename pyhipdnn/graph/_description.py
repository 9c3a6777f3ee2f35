"""A graph's tensors and nodes. Each is completed and checked as it is added, so what is here is consistent."""

import dataclasses
import graphlib
from collections import Counter
from collections.abc import Sequence

from pyhipdnn._core.tensor import dense_steps
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations import OPERATIONS
from pyhipdnn.graph._tensors import Declared, Shape, widest, without_ones

MAX_NODES = 50_000
MAX_TENSORS = 300_000


@dataclasses.dataclass(eq=False)
class Description:
    name: str = ""
    io_data_type: str | None = None
    intermediate_data_type: str | None = None
    compute_data_type: str | None = None
    preferred_engine_id: int | None = None
    """Only carried from the JSON that was read to the JSON that is written."""
    tensors: dict[int, Declared] = dataclasses.field(default_factory=dict)
    given_nodes: list[Node] = dataclasses.field(default_factory=list)
    writers: dict[int, Node] = dataclasses.field(default_factory=dict)
    """The same nodes, by the uid of each output."""

    def add_tensor(self, tensor: Declared) -> None:
        """Adds a tensor as it is; `add_node` or `complete` fills in what it lacks."""
        if tensor.uid in self.tensors:
            raise ValueError(f"uid {tensor.uid} is given to two tensors")
        check_count("tensors", len(self.tensors) + 1, MAX_TENSORS)
        self.tensors[tensor.uid] = tensor

    def complete(self, tensor: Declared) -> Declared:
        """`tensor` with the defaults of one that no node writes: the graph's dtype, and C order."""
        if tensor.data_type and tensor.dims and tensor.strides:
            return tensor
        dims = tensor.dims or ((1,) if tensor.value is not None else ())
        dtype = tensor.data_type or self._default_dtype(tensor)
        if not dims or not dtype:
            raise ValueError(f"{tensor} has no {'data_type' if dims else 'dims'}, and nothing to infer that from")
        strides = tensor.strides or dense_steps(dims, range(len(dims)))
        return dataclasses.replace(tensor, dims=dims, strides=strides, data_type=dtype)

    def _default_dtype(self, tensor: Declared) -> str | None:
        return self.intermediate_data_type if tensor.virtual else self.io_data_type

    def add_node(self, node: Node, new_results: Sequence[Declared] = ()) -> None:
        """Adds a node, and with it those of its outputs that are not in the graph yet. On an error nothing changes."""
        check_count("nodes", len(self.given_nodes) + 1, MAX_NODES)
        check_count("tensors", len(self.tensors) + len(new_results), MAX_TENSORS)
        new = {tensor.uid: tensor for tensor in new_results}
        try:
            inputs = {role: self.complete(self._known(role, uid)) for role, uid in node.inputs.items()}
            outputs = {role: new.get(uid) or self._known("the result", uid) for role, uid in node.outputs.items()}
            results = self._completed_results(node, inputs, outputs)
        except (ValueError, TypeError) as error:
            operands = ", ".join(f"{role} = uid {uid}" for role, uid in node.inputs.items())
            raise ValueError(f"{node}: {error} [{operands}]") from None
        self.tensors |= {tensor.uid: tensor for tensor in (*inputs.values(), *results)}
        self.writers |= dict.fromkeys(node.outputs.values(), node)
        self.given_nodes.append(node)

    def _known(self, role: str, uid: int) -> Declared:
        if uid not in self.tensors:
            raise ValueError(f"{role} is uid {uid}, which no tensor has")
        return self.tensors[uid]

    def _completed_results(
        self, node: Node, inputs: dict[str, Declared], outputs: dict[str, Declared]
    ) -> list[Declared]:
        for result in outputs.values():
            if result.uid in self.writers or list(node.outputs.values()).count(result.uid) > 1:
                raise ValueError(f"{result} is already written by {self.writers.get(result.uid, node)}")
            if result.value is not None or result.at_run_time:
                raise ValueError(f"{result} is a by-value scalar, which cannot be written")
        shapes = OPERATIONS[node.operation].infer(node, inputs, {r: t.dims for r, t in outputs.items() if t.dims})
        return [self._completed_result(node, inputs, role, result, shapes[role]) for role, result in outputs.items()]

    def _completed_result(
        self, node: Node, inputs: dict[str, Declared], role: str, result: Declared, inferred: Shape
    ) -> Declared:
        operation, dims = OPERATIONS[node.operation], result.dims or inferred
        # Statistics and the gradients of parameters are written with and without their axes of length 1.
        if dims != inferred and (result.uid == node.output or without_ones(dims) != without_ones(inferred)):
            raise ValueError(f"the result has dims {inferred}, but uid {result.uid} is declared with {dims}")
        models = operation.models(inputs, dims)
        order = models[0].order if len(models[0].dims) == len(dims) else range(len(dims))
        dtype = result.data_type or operation.own_dtype(role, inputs) or self._default_dtype(result)
        result = dataclasses.replace(
            result,
            dims=dims,
            strides=result.strides or dense_steps(dims, order),
            data_type=dtype or widest(str(model.data_type) for model in models),
        )
        if not result.virtual and result.in_dtype("float32").may_repeat_elements:
            raise ValueError(f"elements of the output {result} may share memory: dims {dims}, strides {result.strides}")
        return result

    def nodes(self) -> list[Node]:
        """Each after those whose results it reads."""
        return in_order(self.given_nodes)

    def reads(self) -> Counter[int]:
        """How often each tensor is an input."""
        return Counter(uid for node in self.given_nodes for uid in node.inputs.values())


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"a graph has at most {limit} {what}, not {count}")


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """The nodes in an order that can run: the given one if it can, since its author knows what is live when."""
    writers = {uid: index for index, node in enumerate(nodes) for uid in node.outputs.values()}
    needs = {i: [writers[uid] for uid in node.inputs.values() if uid in writers] for i, node in enumerate(nodes)}
    if all(needed < index for index, earlier in needs.items() for needed in earlier):
        return list(nodes)
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = [nodes[index] for index in error.args[1]]
        path = " -> ".join(f"{node} -> uid {node.output}" for node in cycle[:-1][:8])
        raise ValueError(f"the graph has a cycle: {path}{' -> ...' * (len(cycle) > 9)} -> {cycle[0]}") from None
