"""Evaluates a graph's JSON node by node with the references, and runs a graph beside it. No fusion, no workspace."""

import json

import hipdnn_nodes
import ml_dtypes
import numpy as np

from pyhipdnn import Activation, reference
from pyhipdnn._core.tensor import Tensor

DTYPES = {"float": np.float32, "half": np.float16, "bfloat16": ml_dtypes.bfloat16, "double": np.float64}
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2, "int32": 0, "boolean": 0}


def _activation(inputs):
    def given(key, default):
        return default if inputs.get(key) is None else inputs[key]

    clips = {"lower": given("relu_lower_clip", 0), "upper": given("relu_upper_clip", np.inf)}
    family = inputs["operation"].removesuffix("_fwd").removesuffix("_bwd")
    return {
        "relu": Activation("clamp", **clips, negative_slope=given("relu_lower_clip_slope", 0)),
        "elu": Activation("elu", alpha=given("elu_alpha", 1)),
        "softplus": Activation("softplus", beta=given("softplus_beta", 1)),
        "swish": Activation("silu", beta=given("swish_beta", 1)),
        "gelu_approx_tanh": Activation("gelu", approximate="tanh"),
    }.get(family, family)


def _pointwise(inputs, dims, in_0, in_1=None, in_2=None):
    if inputs["operation"] == "gen_index":
        return np.indices(dims, float)[inputs["axis_tensor_uid"]]
    if calculate := hipdnn_nodes.ARITHMETIC.get(inputs["operation"]):
        return np.broadcast_to(calculate(*(each for each in (in_0, in_1, in_2) if each is not None)), dims).astype(
            float
        )
    if in_1 is not None:
        dy, x = np.broadcast_to(in_0, dims), np.broadcast_to(in_1, dims)
        return reference.activate_backward(dy, x, _activation(inputs))
    y = reference.activate(in_0, _activation(inputs))
    return y.reshape(dims) if y.size == np.prod(dims) else np.broadcast_to(y, dims)


def _convolution(parameters, dims, x=None, w=None, dy=None):
    def oriented(filters):
        return np.flip(filters, range(2, filters.ndim)) if parameters["conv_mode"] == "CONVOLUTION" else filters

    geometry = {
        "padding": list(zip(parameters["pre_padding"], parameters["post_padding"], strict=True)),
        "stride": parameters["stride"],
        "dilation": parameters["dilation"],
        "groups": (dims if x is None else x.shape)[1] // (dims if w is None else w.shape)[1],
    }
    if dy is None:
        return reference.conv(x, oriented(w), **geometry)
    if x is None:
        return reference.conv_backward_data(dy, oriented(w), dims, **geometry)
    return oriented(reference.conv_backward_weight(dy, x, dims, **geometry))


def _batch_norm(x, mean, scale, bias, inv_variance=None, variance=None, epsilon=None):
    eps = 0 if epsilon is None else epsilon.item()
    return reference.batch_norm(x, mean, variance, scale, bias, eps=eps, inv_std=inv_variance)


def _uids(node, side):
    flat = {"inputs": ("in", "x", "dy"), "outputs": ("out", "y", "dx")}[side]
    flat += ("index",) * ((side == "inputs") == ("dy_tensor_uid" in node))
    keys = node.get(side) or {f"{role}_tensor_uid": node.get(f"{role}_tensor_uid") for role in flat}
    uids = {key.removesuffix("_tensor_uid"): uid for key, uid in keys.items() if key.endswith("_uid")}
    return {role: uid for role, uid in uids.items() if uid is not None and role not in ("axis", "peer_stats")}


def evaluate(text, arrays):
    """Every tensor in float64, by uid, from the inputs in `arrays`."""
    graph = json.loads(text)
    tensors = {tensor["uid"]: tensor for tensor in graph["tensors"]}
    values = {uid: np.full(t["dims"], t["value"], DTYPES[t["data_type"]]) for uid, t in tensors.items() if "value" in t}
    values = {uid: array.astype(np.float64) for uid, array in (values | arrays).items()}
    for node in graph["nodes"]:
        keys = node | node.get("attributes", {})
        inputs, outputs = _uids(node, "inputs"), _uids(node, "outputs")
        operands, uid = {role: values[uid] for role, uid in inputs.items()}, next(iter(outputs.values()))
        if define := hipdnn_nodes.BY_TYPE.get(node["type"].removesuffix("Attributes")):
            results = define(keys, tuple(tensors[uid]["dims"]), **operands)
            values |= {uid: results[role].reshape(tensors[uid]["dims"]) for role, uid in outputs.items()}
        elif node["type"] == "PointwiseAttributes":
            values[uid] = _pointwise(node["inputs"], tensors[uid]["dims"], **operands)
        elif node["type"].startswith("Convolution"):
            values[uid] = _convolution(node["parameters"], tensors[uid]["dims"], **operands)
        elif node["type"].startswith("Batchnorm"):
            values[uid] = _batch_norm(**operands)
        elif "dy" in operands:
            values[uid] = reference.local_response_norm_backward(operands["dy"], operands["x"], **node["parameters"])
        else:
            values[uid] = reference.local_response_norm(operands["x"], **node["parameters"])
    return values


def _dtype(tensor):
    return tensor.data_type.replace("boolean", "bool")


def random_inputs(graph, seed=0):
    """Host arrays by uid. Variances and epsilons are positive, and integers could be positions in a small plane."""
    generator, arrays = np.random.default_rng(seed), {}
    for tensor in graph.inputs:
        values = generator.standard_normal(tensor.dims, np.float32)
        if tensor.name.endswith(("variance", "epsilon")):
            values = abs(values) + 0.5
        elif tensor.data_type in ("int32", "boolean"):
            values = generator.integers(-1, 30 if tensor.data_type == "int32" else 1, tensor.dims)
        arrays[tensor.uid] = values.astype(_dtype(tensor))
    return arrays


def place(device, tensor, values):
    itemsize = np.dtype(_dtype(tensor)).itemsize
    return device.place(Tensor(_dtype(tensor), tensor.dims, tuple(s * itemsize for s in tensor.strides)), values)


def variant_pack(graph, device, inputs):
    """The inputs in their declared layouts, and outputs full of NaN or 77."""
    tensors = (*graph.inputs, *graph.outputs)
    return {t.uid: place(device, t, inputs.get(t.uid, np.nan if "float" in t.data_type else 77)) for t in tensors}


def assert_close(got, expected, tolerance):
    """Within `tolerance` of the largest element: a graph's errors pass through several operators."""
    assert got.shape == expected.shape
    is_extreme = np.abs(expected) >= np.finfo(np.float32).max
    assert np.array_equal(got[is_extreme], expected[is_extreme])
    got, expected = got[~is_extreme], expected[~is_extreme]
    error, scale = np.abs(got.astype(np.float64) - expected).max(initial=0), np.abs(expected).max(initial=0)
    assert error <= tolerance * scale < np.inf  # a NaN fails


def check(graph, device, *, text=None, tolerance=None, given=None, **options):
    """Builds and executes the graph on random inputs, compares every output with `evaluate`, and returns the plan."""
    plan, inputs = graph.build(device.kind, **options), random_inputs(graph) | (given or {})
    pack = variant_pack(graph, device, inputs)
    guarded = device.upload(np.full(plan.workspace_size + 256, 0xFF, np.uint8))  # NaN in every float dtype
    plan.execute(pack, guarded[: plan.workspace_size])
    assert (device.download(guarded)[plan.workspace_size :] == 0xFF).all()
    expected = evaluate(text or graph.to_json(), inputs)
    for tensor in graph.outputs:
        assert_close(device.download(pack[tensor.uid]), expected[tensor.uid], tolerance or TOLERANCES[tensor.data_type])
    for uid, values in inputs.items():
        assert np.array_equal(device.download(pack[uid]), values)
    return plan


def steps(plan):
    """What the printed plan says that each step does."""
    return [line.partition(". ")[2] for line in str(plan).splitlines()[1::3]]


def batch_norm(graph, x, name=""):
    dims = [1, x.dims[1]] + [1] * (len(x.dims) - 2)
    roles = ("mean", "variance", "scale", "bias")
    parameters = [graph.tensor(dims, data_type="float32", name=f"{name}.{role}") for role in roles]
    return graph.batchnorm_inference_variance_ext(x, *parameters, 1e-5)


def channels_last(dims):
    strides = np.empty([dims[0], *dims[2:], dims[1]], np.uint8).strides
    return [strides[0], strides[-1], *strides[1:-1]]
