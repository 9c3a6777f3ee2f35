"""All of `Graph` but its operations: tensors, JSON and plans."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

from pyhipdnn._arrays import find_library
from pyhipdnn._core import checks
from pyhipdnn._core.tensor import FULL_ALIGNMENT, ITEMSIZES, dense_steps
from pyhipdnn.graph import _arguments
from pyhipdnn.graph._building import Support, build, check_support
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._handles import GraphTensor
from pyhipdnn.graph._hipdnn_json import read_json, write_json
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations import OPERATIONS
from pyhipdnn.graph._plan import GraphPlan
from pyhipdnn.graph._tensors import Declared, Shape, dtype_name

FIRST_AUTOMATIC_UID = 1_000_000
"""Clear of the small uids that users choose, whichever comes first."""


Inputs = Sequence[GraphTensor | None]
Out = GraphTensor | tuple[GraphTensor | None, ...] | None


class Builder:
    def __init__(
        self,
        name: str = "",
        *,
        io_data_type: Any = None,
        intermediate_data_type: Any = None,
        compute_data_type: Any = "float32",
    ) -> None:
        self._graph = Description(
            _arguments.text("name", name),
            dtype_name("io_data_type", io_data_type),
            dtype_name("intermediate_data_type", intermediate_data_type),
            dtype_name("compute_data_type", compute_data_type),
        )
        self._handles: dict[int, GraphTensor] = {}

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read hipDNN's JSON. What is wrong with it is a ValueError that names the node or uid."""
        graph = cls()
        graph._graph = read_json(text)
        for uid in graph._graph.tensors:
            graph._hand_out(uid, has_own_dtype=True)
        return graph

    def to_json(self) -> str:
        """With every key that hipDNN's reader requires."""
        return write_json(self._graph)

    def check_support(self, device: str | None = None) -> dict[str, Support]:
        """For each engine, whether it can run the whole graph alone: an answer that is true, or has a `reason`."""
        return check_support(self._graph, device)

    def build(
        self,
        device: str | None = None,
        *,
        engine: str | None = None,
        benchmarking: bool = False,
        deterministic: bool = False,
        workspace_limit: int | None = None,
    ) -> GraphPlan:
        """Fuse, choose an engine for each step, and compile. `device` is "cpu", "gpu", or by default the best."""
        return build(self._graph, device, engine, benchmarking, deterministic, workspace_limit)

    @property
    def tensors(self) -> dict[int, GraphTensor]:
        """By uid."""
        return dict(self._handles)

    @property
    def inputs(self) -> list[GraphTensor]:
        """The tensors whose arrays a plan only reads."""
        read = self._graph.reads().keys() - self._graph.writers.keys()
        tensors = self._graph.tensors.values()
        return [self._handles[t.uid] for t in tensors if t.uid in read and not t.virtual and not t.is_constant]

    @property
    def outputs(self) -> list[GraphTensor]:
        """The tensors whose arrays a plan writes."""
        return [tensor for uid, tensor in self._handles.items() if uid in self._graph.writers and not tensor.virtual]

    def tensor(
        self,
        dims: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        data_type: Any = None,
        uid: int | None = None,
        name: str = "",
        virtual: bool = False,
        alignment: int = FULL_ALIGNMENT,
    ) -> GraphTensor:
        """Strides count elements, and default to C order. `alignment` is the bytes promised of a GPU address."""
        shape = _arguments.extents("dims", dims)
        default = self._graph.intermediate_data_type if virtual else None
        return self._declare(
            uid,
            name,
            data_type=dtype_name("data_type", data_type) or default or self._graph.io_data_type or "float32",
            dims=shape,
            strides=() if strides is None else _arguments.extents("strides", strides),
            virtual=checks.flag("virtual", virtual),
            alignment=checks.integer("alignment", alignment, 1),
        )

    def tensor_like(self, array: Any, *, uid: int | None = None, name: str = "") -> GraphTensor:
        """A tensor with the array's shape, strides, dtype and alignment."""
        like = find_library("array", array).tensor("array", array, list(ITEMSIZES))
        if any(stride % like.itemsize for stride in like.strides):
            raise ValueError(f"a graph's strides count whole elements, but the array's are {like.strides} bytes")
        usual = dense_steps(like.shape, like.order)
        strides = [step if n > 1 and like.size else u for n, step, u in zip(like.shape, like.steps, usual, strict=True)]
        return self.tensor(
            like.shape or [1],
            strides=strides or [1],
            data_type=like.dtype,
            uid=uid,
            name=name,
            alignment=like.alignment,
        )

    def tensor_scalar(
        self, value: float, *, data_type: Any = "float64", uid: int | None = None, name: str = ""
    ) -> GraphTensor:
        """A by-value scalar. The graph holds it, so it needs no place in the variant pack."""
        return self._declare(uid, name, data_type=dtype_name("data_type", data_type), value=checks.real("value", value))

    def _scalar(self, name: str, value: GraphTensor | float) -> GraphTensor:
        return value if isinstance(value, GraphTensor) else self.tensor_scalar(checks.real(name, value), name=name)

    def _dims(self, role: str, tensor: GraphTensor) -> Shape:
        return self._graph.tensors[self._uid_of(role, tensor)].dims

    def _node(
        self, operation: str, inputs: Inputs, attributes: Any, out: GraphTensor | None, name: str, dims: Shape = ()
    ) -> GraphTensor:
        """For an operation with one result."""
        result: GraphTensor = self._results(operation, inputs, attributes, (out,), name, dims=dims)[0]
        return result

    def _results(
        self, operation: str, inputs: Inputs, attributes: Any, out: Out, name: str, count: int = 1, dims: Shape = ()
    ) -> tuple[Any, ...]:
        """All of the operation's, of which those after the first `count` are None."""
        graph, kind, name = self._graph, OPERATIONS[operation], _arguments.text("name", name)
        optional, given = (*kind.NULLABLE, *kind.OMISSIBLE), out if isinstance(out, tuple) else (out,)
        present = {r: t for r, t in zip(kind.INPUTS, inputs, strict=False) if t is not None or r not in optional}
        uids = {role: self._uid_of(role, tensor) for role, tensor in present.items()}
        if any(tensor is not None for tensor in given[count:]):
            raise ValueError(f"out has more tensors than the node has results: {', '.join(kind.OUTPUTS[:count])}")
        outputs, new, unused = {}, [], self._unused_uids()
        for role, tensor in zip(kind.OUTPUTS[:count], itertools.chain(given, itertools.repeat(None)), strict=False):
            outputs[role] = uid = next(unused) if tensor is None else self._uid_of("out", tensor)
            if tensor is None:
                new.append(Declared(uid=uid, name=name and f"{name}::{role.upper()}", dims=dims, virtual=True))
        compute = graph.compute_data_type or "float32"
        graph.add_node(Node(operation, name, uids, outputs, attributes, compute, len(graph.given_nodes)), new)
        for role, uid in outputs.items():
            if uid not in self._handles:
                self._hand_out(uid, has_own_dtype=role != kind.OUTPUTS[0])
        return tuple(self._handles[outputs[role]] if role in outputs else None for role in kind.OUTPUTS)

    def _declare(self, uid: int | None, name: str, **fields: Any) -> GraphTensor:
        uid = next(self._unused_uids()) if uid is None else checks.integer("uid", uid, -(2**63), 2**63 - 1)
        self._graph.add_tensor(self._graph.complete(Declared(uid=uid, name=_arguments.text("name", name), **fields)))
        return self._hand_out(uid, has_own_dtype=True)

    def _hand_out(self, uid: int, *, has_own_dtype: bool) -> GraphTensor:
        self._handles[uid] = GraphTensor(self._graph, uid, has_own_dtype=has_own_dtype)
        return self._handles[uid]

    def _unused_uids(self) -> Iterator[int]:
        return (uid for uid in itertools.count(FIRST_AUTOMATIC_UID + len(self._handles)) if uid not in self._handles)

    def _uid_of(self, role: str, tensor: object) -> int:
        if not isinstance(tensor, GraphTensor):
            raise TypeError(f"{role} must be a tensor of the graph, not {type(tensor).__name__}")
        if self._handles.get(tensor.uid) is not tensor:
            raise ValueError(f"{role}, uid {tensor.uid}, belongs to another graph")
        return tensor.uid

    def __repr__(self) -> str:
        return f"<Graph {self._graph.name!r}: {len(self._graph.given_nodes)} nodes, {len(self._handles)} tensors>"
