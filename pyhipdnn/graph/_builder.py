"""`Graph`: hipDNN's operations as methods."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from pyhipdnn._arrays import find_library
from pyhipdnn._core import checks
from pyhipdnn._core.tensor import FULL_ALIGNMENT, dense_steps
from pyhipdnn.graph import _arguments
from pyhipdnn.graph._building import Support, build, check_support
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._handles import GraphTensor
from pyhipdnn.graph._hipdnn_json import read_json, write_json
from pyhipdnn.graph._operations import OPERATIONS, ConvAttributes, Node
from pyhipdnn.graph._plan import GraphPlan
from pyhipdnn.graph._tensors import Declared, dtype_name

FIRST_AUTOMATIC_UID = 1_000_000
"""Clear of the small uids that users choose, whichever comes first."""


class Graph:
    """Tensors, and nodes that are checked as they are added.

    Each operation returns its result: a new virtual tensor, whose dims, strides and dtype are inferred, or `out`,
    a tensor of this graph. The three dtypes are the defaults for arrays, for virtual tensors and for nodes.
    """

    __module__ = "pyhipdnn.graph"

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
    def from_json(cls, text: str | bytes) -> Graph:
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
        like = find_library("array", array).tensor("array", array)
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

    def batchnorm_inference(
        self,
        x: GraphTensor,
        mean: GraphTensor,
        inv_variance: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor,
        *,
        out: GraphTensor | None = None,
        name: str = "",
    ) -> GraphTensor:
        """`scale * (x - mean) * inv_variance + bias`. Despite its name, `inv_variance` is `1 / sqrt(var + eps)`."""
        return self._node("batchnorm_inference", (x, mean, inv_variance, scale, bias), None, out, name)

    def batchnorm_inference_variance_ext(
        self,
        x: GraphTensor,
        mean: GraphTensor,
        variance: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor,
        epsilon: GraphTensor | float = 1e-5,
        *,
        out: GraphTensor | None = None,
        name: str = "",
    ) -> GraphTensor:
        """`scale * (x - mean) / sqrt(variance + epsilon) + bias`."""
        if not isinstance(epsilon, GraphTensor):
            epsilon = self.tensor_scalar(checks.real("epsilon", epsilon), name="epsilon")
        inputs = (x, mean, variance, scale, bias, epsilon)
        return self._node("batchnorm_inference_variance_ext", inputs, None, out, name)

    def pointwise(
        self,
        in_0: GraphTensor,
        in_1: GraphTensor | None = None,
        *,
        mode: str,
        out: GraphTensor | None = None,
        name: str = "",
        **parameters: float | None,
    ) -> GraphTensor:
        """An activation such as "relu_fwd"; its gradient, "relu_bwd", of `in_0` = dy and `in_1` = x; or "add".

        The parameters are `relu_lower_clip`, `relu_upper_clip`, `relu_lower_clip_slope`, `elu_alpha`,
        `softplus_beta` and `swish_beta`.
        """
        inputs = (in_0,) if in_1 is None else (in_0, in_1)
        return self._node("pointwise", inputs, _arguments.pointwise(mode, parameters), out, name)

    def conv_fprop(
        self, x: GraphTensor, w: GraphTensor, *, out: GraphTensor | None = None, name: str = "", **geometry: Any
    ) -> GraphTensor:
        """Convolution, with `x.dims[1] / w.dims[1]` groups.

        The geometry is `padding=0`, `pre_padding`, `post_padding`, `stride=1` and `dilation=1`, each an int or one
        for each spatial axis, and `conv_mode`: "CROSS_CORRELATION", or "CONVOLUTION" to flip the filter.
        """
        return self._node("conv_fprop", (x, w), self._geometry("x", x, geometry), out, name)

    def conv_dgrad(
        self, dy: GraphTensor, w: GraphTensor, *, out: GraphTensor | None = None, name: str = "", **geometry: Any
    ) -> GraphTensor:
        """The gradient of `conv_fprop` for x. Without `out` it assumes one group and the smallest x that fits."""
        return self._node("conv_dgrad", (dy, w), self._geometry("dy", dy, geometry), out, name)

    def conv_wgrad(
        self, dy: GraphTensor, x: GraphTensor, *, out: GraphTensor | None = None, name: str = "", **geometry: Any
    ) -> GraphTensor:
        """The gradient of `conv_fprop` for w. Without `out` it assumes one group and the largest w that fits."""
        return self._node("conv_wgrad", (x, dy), self._geometry("dy", dy, geometry), out, name)

    def lrn_ext(
        self, x: GraphTensor, size: int, *, out: GraphTensor | None = None, name: str = "", **options: Any
    ) -> GraphTensor:
        """`local_response_norm`, with its `alpha`, `beta`, `k`, `mode` and `convention`. hipDNN cannot load it."""
        return self._node("lrn_ext", (x,), _arguments.window(size, options), out, name)

    def lrn_backward_ext(
        self,
        dy: GraphTensor,
        x: GraphTensor,
        size: int,
        *,
        out: GraphTensor | None = None,
        name: str = "",
        **options: Any,
    ) -> GraphTensor:
        """The gradient of `lrn_ext`. hipDNN cannot load it."""
        return self._node("lrn_backward_ext", (dy, x), _arguments.window(size, options), out, name)

    def _geometry(self, role: str, first: GraphTensor, given: dict[str, Any]) -> ConvAttributes:
        return _arguments.geometry(len(self._graph.tensors[self._uid_of(role, first)].dims), given)

    def _node(
        self, operation: str, inputs: Sequence[GraphTensor], attributes: Any, out: GraphTensor | None, name: str
    ) -> GraphTensor:
        graph, roles = self._graph, OPERATIONS[operation]
        uids = {role: self._uid_of(role, tensor) for role, tensor in zip(roles.inputs, inputs, strict=False)}
        uid = self._unused_uid() if out is None else self._uid_of("out", out)
        compute = graph.compute_data_type or "float32"
        node = Node(operation, _arguments.text("name", name), uids, uid, attributes, compute, len(graph.writers))
        if out is not None:
            graph.add_node(node)
            return out
        graph.add_node(node, Declared(uid=uid, name=name and f"{name}::{roles.output.upper()}", virtual=True))
        return self._hand_out(uid, has_own_dtype=False)

    def _declare(self, uid: int | None, name: str, **fields: Any) -> GraphTensor:
        uid = self._unused_uid() if uid is None else checks.integer("uid", uid, -(2**63), 2**63 - 1)
        self._graph.add_tensor(self._graph.complete(Declared(uid=uid, name=_arguments.text("name", name), **fields)))
        return self._hand_out(uid, has_own_dtype=True)

    def _hand_out(self, uid: int, *, has_own_dtype: bool) -> GraphTensor:
        self._handles[uid] = GraphTensor(self._graph, uid, has_own_dtype=has_own_dtype)
        return self._handles[uid]

    def _unused_uid(self) -> int:
        return next(
            uid for uid in itertools.count(FIRST_AUTOMATIC_UID + len(self._handles)) if uid not in self._handles
        )

    def _uid_of(self, role: str, tensor: object) -> int:
        if not isinstance(tensor, GraphTensor):
            raise TypeError(f"{role} must be a tensor of the graph, not {type(tensor).__name__}")
        if self._handles.get(tensor.uid) is not tensor:
            raise ValueError(f"{role}, uid {tensor.uid}, belongs to another graph")
        return tensor.uid

    def __repr__(self) -> str:
        return f"<Graph {self._graph.name!r}: {len(self._graph.writers)} nodes, {len(self._handles)} tensors>"
