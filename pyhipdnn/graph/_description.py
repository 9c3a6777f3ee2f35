"""A graph's tensors and nodes. Each is completed and checked as it is added, so what is here is consistent."""

import dataclasses
import graphlib
from collections import Counter
from collections.abc import Sequence

from pyhipdnn._core.tensor import dense_steps
from pyhipdnn.graph._operations import Node
from pyhipdnn.graph._shapes import result_dims
from pyhipdnn.graph._tensors import Declared, widest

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
    writers: dict[int, Node] = dataclasses.field(default_factory=dict)
    """The nodes, by the uid of their results."""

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

    def add_node(self, node: Node, new_result: Declared | None = None) -> None:
        """Adds a node, and with it `new_result` if its result is not in the graph yet. On an error nothing changes."""
        check_count("nodes", len(self.writers) + 1, MAX_NODES)
        try:
            inputs = {role: self.complete(self._known(role, uid)) for role, uid in node.inputs.items()}
            result = self._completed_result(node, inputs, new_result or self._known("the result", node.output))
        except (ValueError, TypeError) as error:
            operands = ", ".join(f"{role} = uid {uid}" for role, uid in node.inputs.items())
            raise ValueError(f"{node}: {error} [{operands}]") from None
        if new_result:
            self.add_tensor(result)
        self.tensors |= {tensor.uid: tensor for tensor in (*inputs.values(), result)}
        self.writers[result.uid] = node

    def _known(self, role: str, uid: int) -> Declared:
        if uid not in self.tensors:
            raise ValueError(f"{role} is uid {uid}, which no tensor has")
        return self.tensors[uid]

    def _completed_result(self, node: Node, inputs: dict[str, Declared], result: Declared) -> Declared:
        if result.uid in self.writers:
            raise ValueError(f"{result} is already written by {self.writers[result.uid]}")
        if result.value is not None or result.at_run_time:
            raise ValueError(f"{result} is a by-value scalar, which cannot be written")
        dims, models = result_dims(node, inputs, result.dims), list(inputs.values())
        # The result follows the first input, or for a pointwise node those that are not broadcast.
        models = ([t for t in models if t.dims == dims] if node.operation == "pointwise" else []) or models[:1]
        order = models[0].order if len(models[0].dims) == len(dims) else range(len(dims))
        result = dataclasses.replace(
            result,
            dims=dims,
            strides=result.strides or dense_steps(dims, order),
            data_type=result.data_type or self._default_dtype(result) or widest(str(t.data_type) for t in models),
        )
        if not result.virtual and result.in_dtype("float32").may_repeat_elements:
            raise ValueError(f"elements of the output {result} may share memory: dims {dims}, strides {result.strides}")
        return result

    def nodes(self) -> list[Node]:
        """Each after those whose results it reads."""
        return in_order(list(self.writers.values()))

    def reads(self) -> Counter[int]:
        """How often each tensor is an input."""
        return Counter(uid for node in self.writers.values() for uid in node.inputs.values())


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"a graph has at most {limit} {what}, not {count}")


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """The nodes in an order that can run: the given one if it can, since its author knows what is live when."""
    writers = {node.output: index for index, node in enumerate(nodes)}
    needs = {i: [writers[uid] for uid in node.inputs.values() if uid in writers] for i, node in enumerate(nodes)}
    if all(needed < index for index, earlier in needs.items() for needed in earlier):
        return list(nodes)
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = [nodes[index] for index in error.args[1]]
        path = " -> ".join(f"{node} -> uid {node.output}" for node in cycle[:-1][:8])
        raise ValueError(f"the graph has a cycle: {path}{' -> ...' * (len(cycle) > 9)} -> {cycle[0]}") from None
