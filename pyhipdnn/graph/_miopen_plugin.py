"""Which whole graphs hipDNN's MIOpen plugin accepts. These are rules alone, so they need no GPU and no MIOpen."""

from collections.abc import Iterator

from pyhipdnn._core.tensor import channels_last
from pyhipdnn.graph._description import Description
from pyhipdnn.graph._fusion import is_per_channel
from pyhipdnn.graph._node import Node
from pyhipdnn.graph._operations.conv import ConvAttributes
from pyhipdnn.graph._operations.lrn import LRNAttributes
from pyhipdnn.graph._tensors import Declared

_DATA_DTYPES = ("float32", "float16", "bfloat16")
_LONE_ACTIVATIONS = ("relu_fwd", "sigmoid_fwd", "tanh_fwd")
_BATCH_NORM_TAILS = ((), ("relu_fwd",), ("identity",))
_CONV_TAILS = ((), ("relu_fwd",), ("add", "relu_fwd"))


def plugin_refusal(graph: Description) -> str | None:
    """The plugin's first reason to decline a graph that has nodes, if it has any."""
    return next(_reasons(graph, graph.nodes()), None)


def _reasons(graph: Description, nodes: list[Node]) -> Iterator[str]:
    head, tail = nodes[0], tuple(node.kind for node in nodes[1:])
    if lrn := next((node for node in nodes if isinstance(node.attributes, LRNAttributes)), None):
        yield f"{lrn} is pyhipdnn's extension; the plugin has no LRN"
    elif head.kind in _LONE_ACTIVATIONS and not tail:
        yield from _chain(graph, nodes)
        yield from _activation(graph, head)
    elif head.kind.startswith("batchnorm") and (not tail if "dy" in head.inputs else tail in _BATCH_NORM_TAILS):
        yield from _chain(graph, nodes)
        yield from _batch_norm(graph, nodes)
    elif isinstance(head.attributes, ConvAttributes) and (
        tail in _CONV_TAILS if head.kind == "conv_fprop" else not tail
    ):
        yield from _chain(graph, nodes)
        yield from _convolution(graph, nodes)
    else:
        found = " + ".join([head.kind, *tail]) if len(nodes) <= 3 else f"a graph of {len(nodes)} nodes"
        yield (
            f"the plugin takes one convolution, batch norm, ReLU, sigmoid or tanh, or batch norm + ReLU, "
            f"or conv_fprop (+ bias) + ReLU, not {found}"
        )


def _chain(graph: Description, nodes: list[Node]) -> Iterator[str]:
    """What holds for every form: a straight run, virtual inside and not at its ends, computed in float32."""
    links = [node.output for node in nodes[:-1]]
    for link, node in zip(links, nodes[1:], strict=True):
        if list(node.inputs.values()).count(link) != 1:
            yield f"{node} must read uid {link}, the result of the node before it, once"
    for node in nodes:
        for tensor in (graph.tensors[uid] for uid in (*node.inputs.values(), node.output)):
            if tensor.virtual != (tensor.uid in links):
                yield f"{tensor} of {node} must be {'non-virtual' if tensor.virtual else 'virtual'}"
        if node.kind != "add" and node.compute_data_type != "float32":
            yield f"the compute type of {node} must be float32, not {node.compute_data_type}"
        if node.kind == "relu_fwd":
            yield from _clips(node, is_fused=len(nodes) > 1)


def _clips(node: Node, *, is_fused: bool) -> Iterator[str]:
    relu = node.attributes
    if relu.relu_lower_clip and relu.relu_upper_clip is None:
        yield f"{node} has a lower clip of {relu.relu_lower_clip} without an upper clip"
    if relu.relu_lower_clip_slope and is_fused:
        yield f"{node} has a slope, which a fused ReLU must not have"
    if relu.relu_lower_clip_slope and relu.relu_upper_clip is not None:
        yield f"{node} has a slope beside an upper clip, and the plugin would drop the slope"


def _one_dtype(tensors: list[Declared], allowed: tuple[str, ...]) -> Iterator[str]:
    for tensor in tensors:
        if tensor.data_type not in allowed:
            yield f"the dtype of {tensor} must be {' or '.join(allowed)}, not {tensor.data_type}"
        if tensor.data_type != tensors[0].data_type:
            yield f"{tensors[0]} and {tensor} must have one dtype, not {tensors[0].data_type} and {tensor.data_type}"


def _rank(tensor: Declared, lowest: int, highest: int) -> Iterator[str]:
    if not lowest <= len(tensor.dims) <= highest:
        yield f"the rank of {tensor} must be {lowest} to {highest}, not {len(tensor.dims)}"


def _one_layout(tensors: list[Declared]) -> Iterator[str]:
    rank = len(tensors[0].dims)
    layouts = [tensor.in_dtype("float32") for tensor in tensors]
    if not any(all(t.rank == rank and t.is_dense(o) for t in layouts) for o in (range(rank), channels_last(rank))):
        yield f"{', '.join(map(str, tensors))} must be packed, and all channels-first or all channels-last"


def _activation(graph: Description, node: Node) -> Iterator[str]:
    x, y = graph.tensors[node.inputs["in_0"]], graph.tensors[node.output]
    yield from _one_dtype([x, y], ("float32", "float16"))
    yield from _rank(x, 1, 4)
    if x.tensor.size != y.tensor.size:
        yield f"{x} and {y} must have the same element count, not {x.tensor.size} and {y.tensor.size}"


def _batch_norm(graph: Description, nodes: list[Node]) -> Iterator[str]:
    uids = nodes[0].inputs.items()
    inputs = {role: graph.tensors[uid] for role, uid in uids if role not in ("epsilon", "momentum")}
    x = inputs["x"]
    data = [*(inputs.pop(role) for role in ("x", "dy") if role in inputs), graph.tensors[nodes[-1].output]]
    yield from _one_dtype(data, _DATA_DTYPES)
    yield from _rank(x, 3, 5)
    yield from _one_layout(data)
    yield from _one_dtype([*inputs.values(), *(graph.tensors[node.output] for node in nodes[:-1])], ("float32",))
    for parameter in inputs.values():
        if len(parameter.dims) != len(x.dims):
            yield f"{parameter} must have the rank of {x}, not dims {parameter.dims}"


def _convolution(graph: Description, nodes: list[Node]) -> Iterator[str]:
    head, geometry = nodes[0], nodes[0].attributes
    tensors = [graph.tensors[uid] for uid in (*head.inputs.values(), nodes[-1].output)]
    yield from _one_dtype(tensors, _DATA_DTYPES)
    yield from _rank(tensors[0], 4, 5)
    yield from _one_layout(tensors)
    if geometry.pre_padding != geometry.post_padding:
        yield f"{head} has unequal padding: {geometry.pre_padding} before and {geometry.post_padding} after"
    if geometry.flips:
        yield f"{head} flips its filter; the plugin has only CROSS_CORRELATION"
    link_dtypes: tuple[str, ...] = ("float32",)
    if len(nodes) == 3:
        bias = next(graph.tensors[uid] for uid in nodes[1].inputs.values() if uid != head.output)
        link_dtypes = tuple(dict.fromkeys(("float32", str(bias.data_type))))
        if not is_per_channel(bias.dims, tensors[-1].dims):
            yield f"{bias} must be a bias, with one value for each channel, but its dims are {bias.dims}"
        if nodes[1].compute_data_type != bias.data_type:
            yield f"the compute type of {nodes[1]} must be the bias's {bias.data_type}"
    for node in nodes[:-1]:
        yield from _one_dtype([graph.tensors[node.output]], link_dtypes)
