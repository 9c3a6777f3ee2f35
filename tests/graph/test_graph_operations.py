"""Each operation of a graph, its inferred properties, and which nodes become one step."""

import numpy as np
import pytest
from graph_oracle import batch_norm, channels_last, check, steps

from pyhipdnn import Activation, Problem
from pyhipdnn.graph import Graph
from pyhipdnn.graph._lowering import problems_of_json

DIMS = (2, 4, 6, 5)


def relu(graph, x, **keywords):
    return graph.pointwise(x, mode="relu_fwd", **keywords)


def add(graph, a, b, **keywords):
    return graph.pointwise(a, b, mode="add", **keywords)


@pytest.mark.parametrize(
    ("family", "parameters", "expected"),
    [
        ("relu", {}, Activation("relu")),
        ("relu", {"relu_upper_clip": np.inf, "relu_lower_clip": 0}, Activation("relu")),
        ("relu", {"relu_upper_clip": np.finfo(np.float32).max}, Activation("relu")),
        ("relu", {"relu_lower_clip_slope": 0.25}, Activation("leaky_relu", negative_slope=0.25)),
        ("relu", {"relu_lower_clip": -1}, Activation("clamp", lower=-1)),
        ("relu", {"relu_upper_clip": 0}, Activation("clamp", upper=0)),
        ("relu", {"relu_upper_clip": 6, "relu_lower_clip_slope": 0}, Activation("clamp", upper=6)),
        ("sigmoid", {}, Activation("sigmoid")),
        ("tanh", {}, Activation("tanh")),
        ("elu", {"elu_alpha": 2}, Activation("elu", alpha=2)),
        ("softplus", {"softplus_beta": 3}, Activation("softplus", beta=3)),
        ("swish", {"swish_beta": 0.5}, Activation("silu", beta=0.5)),
        ("gelu", {}, Activation("gelu")),
        ("gelu_approx_tanh", {}, Activation("gelu", approximate="tanh")),
    ],
)
def test_modes_become_activations(family, parameters, expected):
    graph = Graph()
    x = graph.tensor(DIMS)
    graph.pointwise(x, mode=f"{family}_fwd", **parameters).set_output()
    graph.pointwise(graph.tensor(DIMS), x, mode=f"{family}_bwd".upper(), **parameters).set_output()
    found = [(problem.operator, problem.activation) for problem in problems_of_json(graph.to_json())]
    assert found == [("activation", expected), ("activation_backward", expected)]


def test_both_clips_and_a_slope_forward_and_backward(device):
    graph, clips = Graph(), {"relu_lower_clip": -1, "relu_upper_clip": 2, "relu_lower_clip_slope": 0.5}
    dy, x = graph.tensor([5]), graph.tensor([5])
    y = relu(graph, x, **clips).set_output()
    dx = graph.pointwise(dy, x, mode="relu_bwd", **clips).set_output()
    values = {x: [-3, -1, 0, 2, 5], dy: [10] * 5, y: [0] * 5, dx: [0] * 5}
    pack = {tensor: device.upload(np.float32(entries)) for tensor, entries in values.items()}
    graph.build(device.kind).execute(pack)
    assert device.download(pack[y]).tolist() == [-2, -1, 0, 2, 2]
    assert device.download(pack[dx]).tolist() == [5, 5, 10, 10, 0]


@pytest.mark.parametrize(
    ("x_strides", "y_dims", "y_strides", "step_count"),
    [(None, (8, 30), None, 1), (None, (240,), (2,), 1), (channels_last(DIMS), (8, 30), (1, 8), 2)],
)
def test_a_relu_may_change_the_shape(device, x_strides, y_dims, y_strides, step_count):
    graph = Graph()
    relu(graph, graph.tensor(DIMS, strides=x_strides), out=graph.tensor(y_dims, strides=y_strides))
    assert len(steps(check(graph, device))) == step_count


@pytest.mark.parametrize(("a", "b"), [(DIMS, DIMS), ((4, 1, 1), DIMS), (DIMS, (5,)), ((2, 1, 6, 1), (4, 1, 5))])
def test_add_broadcasts_from_the_right(device, a, b):
    graph = Graph()
    assert add(graph, graph.tensor(a), graph.tensor(b)).set_output().dims == DIMS
    check(graph, device)


def test_a_by_value_scalar_needs_no_array(device):
    graph = Graph()
    x = graph.tensor(DIMS)
    add(graph, graph.tensor_scalar(0.75), x).set_output()
    assert graph.inputs == [x]
    assert steps(check(graph, device)) == ["add"]


def test_an_epsilon_may_come_with_the_variant_pack(device):
    graph = Graph()
    parameters = [graph.tensor([1, 4, 1, 1], name=name) for name in ("mean", "variance", "scale", "bias")]
    epsilon = graph.tensor([1], name="epsilon")
    graph.batchnorm_inference_variance_ext(graph.tensor(DIMS), *parameters, epsilon).set_output()
    assert steps(check(graph, device))[0].startswith("add epsilon")


@pytest.mark.parametrize("conv_mode", ["CROSS_CORRELATION", "CONVOLUTION"])
def test_three_directions_with_groups_and_unequal_padding(device, conv_mode):
    geometry = {"pre_padding": (2, 0), "post_padding": 1, "stride": (2, 1), "dilation": (1, 2), "conv_mode": conv_mode}
    graph = Graph()
    x, w = graph.tensor(DIMS), graph.tensor((6, 2, 3, 2))
    dy = graph.tensor(graph.conv_fprop(x, w, **geometry).set_output().dims)
    graph.conv_dgrad(dy, w, out=graph.tensor(x.dims), **geometry)
    graph.conv_wgrad(dy, x, out=graph.tensor(w.dims), **geometry)
    assert dy.dims == (2, 6, 4, 4)
    check(graph, device)


def test_a_flipped_filter_is_numpys_convolution(device):
    graph = Graph()
    x, w = graph.tensor((1, 1, 4)), graph.tensor((1, 1, 3))
    y = graph.conv_fprop(x, w, padding=2, conv_mode="convolution").set_output()
    values = {x: [1, 2, 3, 4], w: [1, 10, 100], y: [0] * 6}
    pack = {tensor: device.upload(np.float32(entries)) for tensor, entries in values.items()}
    graph.build(device.kind).execute(pack)
    np.testing.assert_allclose(device.download(pack[y]), np.convolve(values[x], values[w]), rtol=1e-5)


def test_lrn_and_its_gradient(device):
    graph, window = Graph(), {"alpha": 2, "beta": np.float32(0.75), "k": 1.5}
    x = graph.tensor(DIMS)
    graph.lrn_backward_ext(graph.lrn_ext(x, 5, **window).set_output(), x, 5, **window).set_output()
    check(graph, device)


def test_an_empty_batch(device):
    graph = Graph()
    x = graph.tensor((0, 4, 6, 5))
    y = relu(graph, batch_norm(graph, graph.conv_fprop(x, graph.tensor((3, 4, 1, 1))))).set_output()
    graph.conv_wgrad(y, x).set_output()
    check(graph, device)


def test_inferred_dims_and_strides():
    graph, geometry = Graph(), {"stride": 2, "dilation": (1, 2), "pre_padding": 1}
    x, w = graph.tensor((2, 1, 8, 8), strides=(64, 1, 8, 1)), graph.tensor((6, 1, 3, 3))
    y = graph.conv_fprop(x, w, name="c", **geometry)
    assert (y.name, y.virtual, y.dims, y.strides) == ("c::Y", True, (2, 6, 4, 3), (72, 1, 18, 6))
    assert add(graph, graph.tensor((6, 1, 1)), y).strides == y.strides
    assert graph.conv_dgrad(y, w, **geometry).dims == x.dims
    assert graph.conv_wgrad(y, x, **geometry).dims == w.dims


@pytest.mark.parametrize(
    ("defaults", "virtual", "output"),
    [
        ({}, "float16", "float16"),
        ({"intermediate_data_type": "float"}, "float32", "float32"),
        ({"intermediate_data_type": np.float32, "io_data_type": "bfloat16"}, "float32", "bfloat16"),
    ],
)
def test_inferred_dtypes(defaults, virtual, output):
    graph = Graph(**defaults)
    y = add(graph, graph.tensor((4, 1, 1), data_type="double"), graph.tensor(DIMS, data_type="HALF"))
    assert y.data_type == virtual
    assert y.set_output().data_type == output


def test_tensor_like():
    tensor = Graph().tensor_like(np.zeros((1, 6, 5, 4), np.float16).transpose(0, 3, 1, 2), uid=0)
    assert (tensor.uid, tensor.dims, tensor.strides, tensor.data_type) == (0, (1, 4, 6, 5), (120, 1, 20, 4), "float16")


def test_conv_bias_residual_and_activation_are_one_step(device):
    graph = Graph()
    y = graph.conv_fprop(graph.tensor(DIMS), graph.tensor((4, 4, 3, 3)), padding=1)
    late = relu(graph, graph.tensor(DIMS))
    relu(graph, add(graph, late, add(graph, y, graph.tensor((1, 4, 1, 1))))).set_output()
    assert steps(check(graph, device)) == ["relu_fwd", "conv_fprop + add + add + relu_fwd"]


@pytest.mark.parametrize("obstacle", ["output", "second reader", "read twice"])
def test_a_result_that_is_needed_again_is_not_fused_away(device, obstacle):
    graph = Graph()
    y = batch_norm(graph, graph.tensor(DIMS)).set_output(obstacle == "output")
    add(graph, y, y if obstacle == "read twice" else graph.tensor(DIMS)).set_output()
    if obstacle == "second reader":
        relu(graph, y).set_output()
    assert steps(check(graph, device))[:2] == ["batchnorm_inference_variance_ext", "add"]


def test_float_intermediates_cost_nothing_once_fused():
    graph = Graph(io_data_type="half", intermediate_data_type="float")
    y = graph.conv_fprop(graph.tensor(DIMS), graph.tensor((3, 4, 1, 1)))
    relu(graph, add(graph, y, graph.tensor((1, 3, 1, 1)))).set_output()
    expected = Problem.parse("conv x=f16:2x4x6x5 w=f16:3x4x1x1 bias=f16:3 activation=relu")
    assert problems_of_json(graph.to_json()) == [expected]


def test_a_stored_float_intermediate_keeps_its_range(device):
    graph = Graph(io_data_type="half", intermediate_data_type="float")
    x, w = graph.tensor((1, 2, 2, 2)), graph.tensor((2, 2, 1, 1))
    zero, small, one = (graph.tensor((1, 2, 1, 1), data_type="float") for _ in range(3))
    y = graph.batchnorm_inference(graph.conv_fprop(x, w), zero, small, one, zero).set_output()
    values = {x: 512, w: 256, zero: 0, small: 2**-10, one: 1, y: 0}  # the convolution gives 2^18, beyond float16
    pack = {tensor: device.upload(np.full(tensor.dims, value, tensor.data_type)) for tensor, value in values.items()}
    graph.build(device.kind).execute(pack)
    assert (device.download(pack[y]) == 256).all()


def test_a_result_is_converted_to_its_declared_dtype_and_layout(device):
    graph = Graph()
    relu(graph, graph.tensor(DIMS), out=graph.tensor(DIMS, strides=channels_last(DIMS), data_type="half"))
    assert steps(check(graph, device)) == ["relu_fwd", "convert to float16, for node 0 (relu_fwd)"]


def test_a_bad_padding_is_named_as_it_was_given():
    graph = Graph()
    with pytest.raises(TypeError, match=r"^padding must be an integer"):
        graph.conv_fprop(graph.tensor(DIMS), graph.tensor((4, 4, 3, 3)), padding="same")
