"""The built-in suites against what is known of the networks."""

import itertools

import pytest
from test_driver_commands import real_list

from pyhipdnn._core.tensor import channels_last
from pyhipdnn._sources import read_problems
from pyhipdnn._suites import SUITES, network, suite


def layers(name, operator):
    return [layer for layer in network(name, batch=1) if layer.operator == operator]


@pytest.mark.parametrize(
    ("name", "convolutions", "dense_widths", "parameters"),
    [
        ("alexnet", 5, (9216, 4096, 4096, 1000), 60_965_224),  # Caffe's bvlc_alexnet
        ("googlenet", 57, (1024, 1000), 6_998_552),  # Caffe's bvlc_googlenet, without the auxiliary classifiers
        ("resnet50", 53, (2048, 1000), 25_557_032),  # torchvision's resnet50
        ("mobilenet", 52, (1280, 1000), 3_504_872),  # torchvision's mobilenet_v2
    ],
)
def test_published_parameter_counts(name, convolutions, dense_widths, parameters):
    learned = [getattr(layer, field, None) for layer in network(name) for field in ("w", "weight", "bias")]
    dense = sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(dense_widths))
    assert sum(tensor.size for tensor in learned if tensor) + dense == parameters
    assert len(layers(name, "conv")) == convolutions


@pytest.mark.parametrize(("name", "billions"), [("resnet50", 4.09), ("mobilenet", 0.30)])
def test_published_multiply_add_counts(name, billions):
    assert round(sum(conv.flops for conv in layers(name, "conv")) / 2e9, 2) == billions


def test_normalisation_and_residuals():
    assert [lrn.x.shape for lrn in layers("alexnet", "lrn")] == [(1, 96, 55, 55), (1, 256, 27, 27)]
    assert [lrn.x.shape for lrn in layers("googlenet", "lrn")] == [(1, 64, 56, 56), (1, 192, 56, 56)]
    for name, blocks in {"resnet50": 16, "mobilenet": 10}.items():
        assert sum(norm.residual is not None for norm in layers(name, "batchnorm")) == blocks
    assert sum(conv.groups == conv.x.shape[1] for conv in layers("mobilenet", "conv")) == 17


@pytest.mark.parametrize(
    ("name", "real"),
    [
        ("resnet50", "Resnet50_v1.5_FP16_BS256"),
        ("googlenet", "Googlenet_v1_FP16_BS128"),
        ("mobilenet", "Mobilenet_v1_FP32_BS64"),
    ],
)
def test_the_convolutions_are_in_miopens_lists(name, real):
    def shapes(convolutions):
        return {(conv.response.shape[1:], conv.filters.shape, conv.stride) for conv in convolutions}

    dense = [
        conv for conv in layers(name, "conv") if conv.groups == 1
    ]  # the MobileNet list lacks most depthwise layers
    assert set() < shapes(dense) <= shapes(read_problems(real_list(real)))


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_has_each_layer_once_and_its_activations_alone_too(name):
    problems = read_problems(name)
    assert len(set(problems)) == len(problems)
    assert {p for p in problems if p.operator != "activation"} == set(network(name))
    fused = {(layer.out, layer.activation) for layer in network(name) if layer.options.get("activation")}
    assert {(p.x, p.activation) for p in problems if p.operator == "activation"} == fused


@pytest.mark.parametrize("name", SUITES)
@pytest.mark.parametrize(("layout", "order"), [("first", range(4)), ("last", channels_last(4))])
def test_any_batch_dtype_and_layout(name, layout, order):
    for problem in suite(name, batch=3, dtype="bfloat16", layout=layout):
        assert (problem.x.shape[0], problem.x.dtype) == (3, "bfloat16")
        assert all(tensor.is_dense(order) for tensor in problem.operands if tensor and tensor.rank == 4)
