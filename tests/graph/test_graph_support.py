"""Which engine takes which graph, and what the builder refuses."""

import dataclasses

import numpy as np
import pytest
from graph_oracle import batch_norm, channels_last, check

from pyhipdnn import NotSupportedError
from pyhipdnn._engines.registry import engines
from pyhipdnn._engines.steps import best
from pyhipdnn.graph import Graph
from pyhipdnn.graph._miopen_plugin import plugin_refusal

DIMS = (2, 4, 6, 5)


def activation(dims=DIMS, dtype="float", virtual=False, compute="float", mode="relu_fwd", **parameters):
    graph = Graph(io_data_type=dtype, compute_data_type=compute)
    graph.pointwise(graph.tensor(dims, uid=1), mode=mode, **parameters).set_output(not virtual)
    return graph


def normalisation(dims=DIMS, strides=None, intermediate="float", tail=(), **parameters):
    graph = Graph(io_data_type="half", intermediate_data_type=intermediate)
    y = batch_norm(graph, graph.tensor(dims, strides=strides))
    for mode in tail:
        y = graph.pointwise(y, graph.tensor(dims) if mode == "add" else None, mode=mode, **parameters)
    y.set_output()
    return graph


def convolution(dims=DIMS, strides=None, dtype="float", summand=None, **geometry):
    graph = Graph(io_data_type=dtype, intermediate_data_type="float")
    y = graph.conv_fprop(graph.tensor(dims, strides=strides), graph.tensor((4, 4, 3, 3)[: len(dims)]), **geometry)
    if summand:
        y = graph.pointwise(graph.pointwise(y, graph.tensor(summand), mode="add"), mode="relu_fwd")
    y.set_output()
    return graph


@pytest.mark.parametrize(
    "graph",
    [
        activation(),
        activation(dtype="half", relu_lower_clip=-1, relu_upper_clip=1),
        activation(relu_lower_clip_slope=0.1),
        normalisation(),
        normalisation(strides=channels_last(DIMS), tail=["relu_fwd"], relu_upper_clip=6),
        convolution(dtype="bfloat16", padding=1),
        convolution(summand=(1, 4, 1, 1)),
    ],
)
def test_what_the_miopen_plugin_accepts(graph):
    assert plugin_refusal(graph._graph) is None


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (activation((2, 3, 4, 5, 6)), "the rank of uid 1 must be 1 to 4, not 5"),
        (activation(dtype="bfloat16"), "the dtype of uid 1 must be float32 or float16, not bfloat16"),
        (activation(compute="half"), "the compute type of node 0 (relu_fwd) must be float32, not float16"),
        (activation(relu_lower_clip=0.5), "a lower clip of 0.5 without an upper clip"),
        (activation(relu_upper_clip=6, relu_lower_clip_slope=0.1), "would drop the slope"),
        (activation(mode="gelu_fwd"), "not gelu_fwd"),
        (normalisation((2, 4)), "must be 3 to 5, not 2"),
        (normalisation(strides=(240, 60, 10, 2)), "must be packed"),
        (normalisation(intermediate="half", tail=["relu_fwd"]), "must be float32, not float16"),
        (normalisation(tail=["relu_fwd"], relu_lower_clip_slope=0.1), "a fused ReLU must not"),
        (normalisation(tail=["add", "relu_fwd"]), "not batchnorm_inference_variance_ext + add + relu_fwd"),
        (normalisation(tail=["relu_fwd"] * 3), "not a graph of 4 nodes"),
        (activation(mode="sqrt"), "not sqrt"),
        (convolution(pre_padding=1), "unequal padding: (1, 1) before and (0, 0) after"),
        (convolution(conv_mode="CONVOLUTION"), "flips its filter"),
        (convolution(dtype="double"), "not float64"),
        (convolution((2, 4, 6)), "must be 4 to 5, not 3"),
        (convolution(strides=channels_last(DIMS)), "all channels-first or all channels-last"),
        (convolution(summand=(2, 4, 4, 3)), "must be a bias"),
        (convolution(dtype="half", summand=(1, 4, 1, 1)), "must be the bias's float16"),
    ],
)
def test_miopen_gives_the_plugins_reason_and_numba_says_yes(device, graph, reason):
    answers = graph.check_support(device.kind)
    assert not answers["miopen"]
    assert reason in answers["miopen"].reason
    assert answers["numba"]
    assert str(answers["numba"]) == "yes"
    with pytest.raises(NotSupportedError) as refusal:
        graph.build(device.kind, engine="miopen")
    assert reason in str(refusal.value)


@pytest.mark.parametrize(
    ("graph", "plugins", "ours", "error"),
    [
        (activation(virtual=True), "must be non-virtual", "which no node reads", ValueError),
        (activation(dtype="int32"), "not int32", "has dtype int32", NotSupportedError),
        (Graph(), "no nodes", "no nodes", ValueError),
    ],
)
def test_a_graph_that_nothing_runs_still_gets_answers(graph, plugins, ours, error):
    answers = graph.check_support("cpu")
    assert not any(answers.values())
    assert plugins in answers["miopen"].reason
    assert ours in answers["numba"].reason
    with pytest.raises(error, match=ours):
        graph.build("cpu")


@pytest.mark.parametrize("graph", [convolution(padding=1), normalisation(tail=["relu_fwd"])])
def test_an_engine_builds_exactly_what_it_supports(device, graph):
    for engine, answer in graph.check_support(device.kind).items():
        if answer:
            assert f" {engine}:" in str(check(graph, device, engine=engine))
        else:
            with pytest.raises(NotSupportedError, match=r"node \d"):
                graph.build(device.kind, engine=engine)


def test_miopen_may_run_the_convolutions_of_a_graph_that_its_plugin_refuses(monkeypatch):
    def cheapest(problem, device, *hints):
        return [dataclasses.replace(best(problem, device), engine="miopen", estimate=1e-12)]

    monkeypatch.setattr(engines()["miopen"], "candidates", cheapest)
    monkeypatch.setattr(engines()["miopen"], "shortlist", cheapest)
    monkeypatch.setattr(engines()["miopen"], "version", lambda device: "stand-in")
    graph = convolution(pre_padding=1)
    batch_norm(graph, graph.outputs[0]).set_output()
    assert not graph.check_support("cpu")["miopen"]
    assert str(graph.build("cpu")).splitlines()[2].split()[0].startswith("miopen:")


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda g, x: g.tensor(DIMS, uid=1), ValueError, "uid 1 is given to two tensors"),
        (lambda g, x: g.tensor(DIMS, uid=2**63), ValueError, "uid must be between"),
        (lambda g, x: g.tensor((), uid=2), ValueError, "uid 2 has no dims"),
        (lambda g, x: g.tensor((2, -1)), ValueError, "dims must be between 0"),
        (lambda g, x: g.tensor((2, 3), strides=(1,), uid=2), ValueError, "uid 2: dims .* differ in length"),
        (lambda g, x: g.tensor((2**40, 2**40), uid=2), ValueError, "uid 2: .*limit of 2.60 bytes"),
        (lambda g, x: g.tensor(DIMS, data_type="real"), ValueError, "data_type must be one of"),
        (lambda g, x: g.tensor(DIMS, alignment=12), ValueError, "power of two"),
        (lambda g, x: x.set_output(), ValueError, "uid 1 is not the result of a node"),
        (lambda g, x: g.pointwise(np.ones(3), mode="abs"), TypeError, "in_0 must be a tensor of the graph"),
        (lambda g, x: g.pointwise(Graph().tensor(DIMS, uid=1), mode="abs"), ValueError, "another graph"),
        (lambda g, x: g.pointwise(x, mode="relu"), ValueError, "mode must be one of .*'relu_fwd'"),
        (lambda g, x: g.pointwise(x, mode="add"), ValueError, r"node 0 \(add\): it takes the inputs in_0, in_1"),
        (lambda g, x: g.pointwise(x, mode="relu_fwd", elu_alpha=1), TypeError, "no parameter 'elu_alpha'"),
        (lambda g, x: g.pointwise(x, mode="relu_fwd", relu_upper_clip=-1), ValueError, "node 0 .*at most upper"),
        (lambda g, x: g.pointwise(x, g.tensor((3,)), mode="add", name="s"), ValueError, "node 0 's' .*broadcast"),
        (lambda g, x: g.pointwise(x, mode="abs", out=g.tensor((239,))), ValueError, "node 0 .*broadcast"),
        (lambda g, x: g.pointwise(x, mode="abs", out=g.tensor(DIMS, strides=(0, 30, 5, 1))), ValueError, "share"),
        (lambda g, x: g.conv_fprop(x, g.tensor((4, 3, 1, 1))), ValueError, "node 0 .*must divide"),
        (lambda g, x: g.conv_fprop(x, g.tensor((4, 4, 7, 1))), ValueError, "node 0 .*larger than the padded input"),
        (lambda g, x: g.conv_fprop(x, x, stride=(1, 1, 1)), ValueError, "node 0 .*stride must have 2 entries"),
        (lambda g, x: g.conv_fprop(x, x, groups=2), TypeError, "no parameter 'groups'"),
        (lambda g, x: g.conv_fprop(x, x, out=g.tensor(DIMS, uid=2)), ValueError, "uid 2 is declared with"),
        (lambda g, x: g.batchnorm_inference(x, x, x, x, x), ValueError, "node 0 .*mean must have shape"),
        (lambda g, x: g.lrn_ext(x, 5, k=0), ValueError, "node 0 .*k must be positive"),
    ],
)
def test_the_builder_refuses_and_stays_usable(action, error, message):
    graph = Graph()
    x = graph.tensor(DIMS, uid=1)
    with pytest.raises(error, match=message):
        action(graph, x)
    y = graph.pointwise(x, mode="relu_fwd").set_output()
    assert (graph.inputs, graph.outputs) == ([x], [y])


def test_a_cycle_is_named():
    graph = Graph()
    a, b = graph.tensor(DIMS, uid=1), graph.tensor(DIMS, uid=2)
    graph.pointwise(graph.pointwise(a, mode="abs", out=b), mode="relu_fwd", out=a)
    for use in (graph.build, graph.check_support, graph.to_json):
        with pytest.raises(ValueError, match=r"cycle: node 0 \(abs\) -> uid 2 -> node 1 \(relu_fwd\) -> uid 1"):
            use()


def test_a_virtual_input_is_named():
    graph = Graph()
    graph.pointwise(graph.tensor(DIMS, uid=7, virtual=True), mode="abs").set_output()
    with pytest.raises(ValueError, match="reads the virtual tensor uid 7, which no node writes"):
        graph.build("cpu")


def test_a_guessed_size_is_kept_and_warned_of():
    graph = Graph()
    x, dy = graph.tensor((1, 1, 8, 8)), graph.tensor((1, 1, 3, 3))
    with pytest.warns(UserWarning, match=r"\(1, 1, 4, 4\) to \(1, 1, 3, 3\)"):
        dw = graph.conv_wgrad(dy, x, stride=2)
    assert tuple(dw.dims) == (1, 1, 4, 4)
    with pytest.warns(UserWarning, match=r"\(1, 1, 8, 8\) to \(1, 1, 9, 9\)"):
        graph.conv_dgrad(dy, dw, stride=2)


@pytest.mark.filterwarnings("error")
def test_a_size_that_is_declared_or_the_only_one_gets_no_warning():
    graph = Graph()
    x, dy = graph.tensor((1, 1, 8, 8)), graph.tensor((1, 1, 3, 3))
    assert tuple(graph.conv_wgrad(dy, x).dims) == (1, 1, 6, 6)
    assert tuple(graph.conv_wgrad(dy, x, stride=2, out=graph.tensor((1, 1, 3, 3))).dims) == (1, 1, 3, 3)
