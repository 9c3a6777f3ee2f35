"""The nodes for norms, pooling, reductions, products and arithmetic, against hipDNN's definitions."""

import json

import numpy as np
import pytest
from graph_oracle import check, steps
from hipdnn_nodes import ARITHMETIC, BINARY, UNARY

from pyhipdnn import NotSupportedError
from pyhipdnn.graph import Graph
from pyhipdnn.graph._lowering import problems_of_json

DIMS, CHANNELS = (2, 3, 4, 4), (1, 3, 1, 1)


def outputs(results):
    return [result and result.set_output() for result in results]


def training(graph, epsilon=1e-5, **keywords):
    x, scale, bias, mean, variance = graph.tensor(DIMS), *(graph.tensor(CHANNELS) for _ in range(4))
    return graph.batchnorm(x, scale, bias, epsilon, prev_running_mean=mean, prev_running_variance=variance, **keywords)


def test_training_fuses_with_add_and_activation_and_leaves_unread_statistics_in_the_workspace(device):
    graph = Graph()
    y, _, _, *running = training(graph)
    outputs([graph.pointwise(graph.pointwise(y, graph.tensor(DIMS), mode="add"), mode="relu_fwd"), *running])
    assert steps(check(graph, device))[-1] == "batchnorm + add + relu_fwd"


def test_a_statistic_that_the_summand_needs_prevents_the_fusion(device):
    graph = Graph()
    y, mean, *_ = training(graph)
    graph.pointwise(y, graph.pointwise(mean, mode="relu_fwd"), mode="add").set_output()
    assert steps(check(graph, device))[-3:] == ["batchnorm", "relu_fwd", "add"]


def test_running_statistics_may_be_updated_in_place():
    graph = Graph()
    *_, next_mean, next_variance = outputs(training(graph, momentum=0.25))
    pack = {tensor: np.full(tensor.dims, 8, np.float32) for tensor in graph.inputs + graph.outputs}
    x, *_, pack[next_mean], pack[next_variance] = (pack[tensor] for tensor in graph.inputs)
    x[...] = 4
    graph.build("cpu").execute(pack)
    assert (set(pack[next_mean].flat), set(pack[next_variance].flat)) == ({7}, {6})
    with pytest.raises(ValueError, match="has yet to read"):
        graph.build("cpu").execute(pack | {next_mean: x.ravel()[:3]})


def test_an_epsilon_and_a_momentum_may_come_at_run_time(device):
    graph = Graph()
    epsilon, x, scale = graph.tensor([1], name="epsilon"), graph.tensor((2, 3, 4)), graph.tensor((1, 1, 4))
    outputs(training(graph, epsilon, momentum=graph.tensor([1])))
    outputs(graph.layernorm(x, scale, graph.tensor([4]), epsilon, forward_phase="training"))
    outputs(graph.rmsnorm(x, scale, epsilon=epsilon))
    constant_rows = np.float32([[[1, 1, 1, 1]], [[0, 0, 0, 0]]]) * np.ones(x.dims, np.float32)
    for given in ({}, {x.uid: constant_rows}):
        check(graph, device, given=given)


def test_gradients_without_statistics_measure_them(device):
    graph = Graph()
    outputs(graph.batchnorm_backward(graph.tensor(DIMS), graph.tensor(DIMS), graph.tensor(CHANNELS)))
    outputs(graph.layernorm_backward(graph.tensor((2, 3, 4)), graph.tensor((2, 3, 4)), graph.tensor([4]), epsilon=0.5))
    assert sum(step.startswith("measure") for step in steps(check(graph, device))) == 2


def test_what_the_norms_infer():
    graph = Graph(io_data_type="half")
    x = graph.tensor((2, 3, 4, 5))
    for scale, statistic in [((5,), (2, 3, 4, 1)), ((4, 5), (2, 3, 1, 1)), ((1, 3, 4, 5), (2, 1, 1, 1))]:
        y, mean, _ = outputs(graph.layernorm(x, graph.tensor(scale), graph.tensor(scale), forward_phase="TRAINING"))
        assert (y.data_type, mean.data_type, mean.dims) == ("float16", "float32", statistic)
    assert graph.rmsnorm(x, graph.tensor((1, 1, 4, 5)), forward_phase="TRAINING")[1].dims == (2, 3, 1, 1)
    assert graph.rmsnorm(x, graph.tensor((1, 1, 4, 5)))[1] is None


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 1},
        {"padding": 1, "padding_mode": "zero_pad"},
        {"pre_padding": (3, 0), "post_padding": (0, 4)},
        {"padding": 1, "resample_mode": "avgpool_include_padding"},
        {"pre_padding": (3, 0), "post_padding": (0, 4), "resample_mode": "avgpool_include_padding"},
        {"pre_padding": (3, 0), "post_padding": (0, 4), "resample_mode": "avgpool_exclude_padding"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_resampling_and_its_gradient(device, options):
    graph, options = Graph(), options | {"window": (2, 4), "stride": (2, 1)}
    x = graph.tensor((2, 3, 5, 6))
    y, index = outputs(graph.resample(x, generate_index="resample_mode" not in options, **options))
    graph.resample_bwd(graph.tensor(y.dims), index=index, out=graph.tensor(x.dims), **options)
    check(graph, device, given={x.uid: np.random.default_rng(0).integers(-3, 2, x.dims).astype(np.float32)})


@pytest.mark.parametrize("mode", ["add", "mul", "min", "max", "amax", "avg", "norm1", "norm2", "mul_no_zeros"])
def test_reductions(gpu, mode):
    graph = Graph()
    graph.reduction(graph.tensor((2, 3, 4)), mode=mode, axis=(0, 2)).set_output()
    check(graph, gpu)


def test_a_reductions_axes_come_from_its_result(device):
    graph = Graph()
    x = graph.tensor((2, 3, 4))
    graph.reduction(x, mode="AMAX", out=graph.tensor((1, 3, 1)))
    assert graph.reduction(x, mode="add", axis=-1).set_output().dims == (2, 3, 1)
    check(graph, device)


@pytest.mark.parametrize(("a", "b"), [((6, 1), (2, 3)), ((1, 2), (1, 4))])
def test_batch_dims_need_only_divide_one_another(device, a, b):
    graph = Graph()
    graph.matmul(graph.tensor((*a, 3, 4)), graph.tensor((*b, 4, 5))).set_output()
    check(graph, device)


def test_a_masked_softmax_gives_zeros_where_a_whole_row_is_masked(device):
    graph = Graph()
    p = graph.tensor((3, 4))
    rows, columns = (graph.pointwise(p, mode="gen_index", axis=axis) for axis in (0, 1))
    is_kept = graph.pointwise(rows, columns, mode="cmp_gt", out=graph.tensor(p.dims, data_type="boolean"))
    masked = graph.pointwise(p, mask := graph.tensor([1]), is_kept, mode="binary_select")
    outputs(graph.softmax(masked, generate_stats=True, stats_use_log2=True))
    check(graph, device, given={mask.uid: np.float32([-np.inf])})


def arithmetic(graph, mode):
    operands = [graph.tensor((2, 5), name="variance"), graph.tensor([5]), graph.tensor((2, 1), data_type="boolean")]
    graph.pointwise(*operands[: 1 if mode in UNARY else 2 if mode in BINARY else 3], mode=mode).set_output()
    return graph


@pytest.mark.parametrize("mode", ARITHMETIC)
def test_each_pointwise_mode(gpu, mode):
    check(arithmetic(Graph(), mode), gpu)


@pytest.mark.parametrize("mode", sorted(ARITHMETIC.keys() - {"add"}))
def test_each_pointwise_mode_becomes_its_operation(mode):
    assert problems_of_json(arithmetic(Graph(), mode).to_json())[-1].steps[0][0] == mode


def test_a_by_value_scalar_does_not_widen_the_arithmetic():
    graph = Graph(io_data_type="half")
    graph.pointwise(graph.tensor_scalar(2), graph.tensor([8]), mode="sub").set_output()
    assert list(map(str, problems_of_json(graph.to_json()))) == ["v1 pointwise a=f16:8 steps=sub:2.0:a"]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda g, t: g.batchnorm(t(1, 3), t(1, 3), t(1, 3)), "more than one value"),
        (lambda g, t: g.batchnorm(t(2, 3), t(1, 3), t(1, 3), prev_running_mean=t(1, 3)), "lacks prev_running_variance"),
        (lambda g, t: g.batchnorm(t(2, 3), t(1, 3), t(1, 3), out=(None, *[t(1, 3)] * 2)), "already written"),
        (lambda g, t: g.batchnorm(t(2, 3), t(1, 3), t(1, 3), out=(None, t(1, 4))), r"has dims \(1, 3\), but uid"),
        (lambda g, t: g.batchnorm_backward(t(2, 3), t(2, 3), t(1, 3), t(1, 3)), "lacks inv_variance"),
        (lambda g, t: g.layernorm(t(2, 3), t(4), t(3)), "scale must have the normalised dims"),
        (lambda g, t: g.layernorm(t(2, 3), t(3), t(3), normalized_dim_count=3), "normalized_dim_count"),
        (lambda g, t: g.layernorm(t(2, 3), t(3), t(3), out=(None, t(2, 1))), "more tensors than the node has results"),
        (lambda g, t: g.rmsnorm(t(2, 3), t(2, 1)), "must end like"),
        (lambda g, t: g.rmsnorm_backward(t(2, 3), t(2, 3), t(1, 3), t(1, 3)), "inv_rms must have dims"),
        (lambda g, t: g.resample(t(1, 2, 3), 4), "leaves no result"),
        (lambda g, t: g.resample(t(1, 2, 3), 2, stride=0), "stride"),
        (lambda g, t: g.resample(t(1, 2, 3), 2, resample_mode="bilinear"), "resample_mode"),
        (lambda g, t: g.resample_bwd(t(1, 2, 3), 2), "needs an index"),
        (lambda g, t: g.resample_bwd(t(1, 2, 3), 2, out=t(1, 2, 9)), "does not give the dims"),
        (lambda g, t: g.reduction(t(2, 3), mode="add", out=t(2, 3)), "reduced to 1"),
        (lambda g, t: g.matmul(t(2, 3), t(2, 3)), "K, N"),
        (lambda g, t: g.matmul(t(2, 3, 3), t(3, 3, 3)), "divide one another"),
    ],
)
def test_a_wrong_node_is_refused_as_it_is_added(add, message):
    graph = Graph()
    with pytest.raises(ValueError, match=message):
        add(graph, lambda *dims: graph.tensor(dims))
    assert "0 nodes" in repr(graph)


def test_statistics_of_other_gpus_are_declined():
    outputs(training(graph := Graph()))
    stored = json.loads(graph.to_json())
    stored["nodes"][0]["inputs"]["peer_stats_tensor_uid"] = [7]
    with pytest.raises(NotSupportedError, match="peer_stats"):
        Graph.from_json(json.dumps(stored))
