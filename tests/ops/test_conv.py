"""Convolution through the public functions, on every candidate of every engine."""

import numpy as np
import pytest
from operator_checks import check, random, result

import pyhipdnn
from pyhipdnn import Activation, conv, conv_backward_data, conv_backward_weight, conv_transpose, reference

CASES = {
    "plain": ((2, 8, 9, 10), (16, 8, 3, 3), "float32", "first", {"padding": 1}),
    "channels-last": ((2, 8, 9, 10), (16, 8, 3, 3), "float32", "last", {"padding": 1, "stride": 2}),
    "pointwise": ((3, 16, 5, 7), (8, 16, 1, 1), "float16", "last", {}),
    "stride-past-filter": ((2, 3, 11, 9), (5, 3, 1, 2), "float32", "first", {"stride": (3, 4)}),
    "same-1d": ((2, 6, 20), (4, 3, 4), "float16", "first", {"padding": "same", "stride": 3, "groups": 2}),
    "unequal": ((1, 3, 7, 6), (2, 3, 2, 3), "bfloat16", "first", {"padding": [(0, 3), (2, 1)], "dilation": (3, 1)}),
    "valid-3d": ((2, 4, 5, 6, 7), (6, 2, 2, 3, 1), "float64", "last", {"padding": "valid", "groups": 2}),
    "padding-past-filter": ((2, 2, 3, 2), (3, 2, 2, 2), "float32", "sliced", {"padding": (5, 3), "stride": (1, 2)}),
    "reversed": ((2, 3, 6, 5), (4, 3, 3, 2), "float32", "reversed", {"dilation": 2}),
    "split": ((2, 3, 6, 5), (4, 3, 3, 2), "float32", "split", {}),
    "depthwise": ((2, 5, 9, 19), (5, 1, 3, 3), "float32", "first", {"padding": 1, "groups": 5}),
    "depthwise-last": ((2, 24, 9, 8), (24, 1, 5, 5), "float16", "last", {"padding": 2, "stride": 2, "groups": 24}),
    "multiplier": ((2, 3, 8, 8), (6, 1, 3, 3), "float32", "first", {"groups": 3}),
}


def operands(name):
    x_shape, w_shape, dtype, layout, geometry = CASES[name]
    x, w = random(x_shape, dtype, layout), random(w_shape, dtype, layout)
    return x, w, random(reference.conv(x, w, **geometry).shape, dtype, layout, seed=1), geometry


@pytest.mark.parametrize("name", CASES)
def test_three_directions(device, name):
    x, w, dy, geometry = operands(name)
    check(device, conv, x, w, **geometry, every=True)
    check(device, conv_backward_data, dy, w, x.shape, **geometry, every=True)
    check(device, conv_backward_weight, dy, x, w.shape, **geometry, every=True)


@pytest.mark.parametrize(
    ("name", "bias_dtype", "has_residual", "activation"),
    [
        ("plain", "float32", True, "relu"),
        ("channels-last", "float32", False, None),
        ("pointwise", "float32", True, "relu"),
        ("same-1d", "float16", False, Activation("leaky_relu", negative_slope=0.2)),
        ("valid-3d", None, True, None),
        ("depthwise", "float32", True, Activation("clamp", upper=1.5)),
    ],
    ids=str,
)
def test_bias_residual_and_activation(device, name, bias_dtype, has_residual, activation):
    x, w, residual, geometry = operands(name)
    bias = bias_dtype and random(w.shape[:1], bias_dtype)
    check(
        device,
        conv,
        x,
        w,
        bias,
        residual=residual if has_residual else None,
        activation=activation,
        **geometry,
        every=True,
    )


@pytest.mark.parametrize(
    ("name", "output_padding"),
    [("channels-last", (1, 0)), ("stride-past-filter", (2, 1)), ("same-1d", 0), ("valid-3d", 0)],
)
def test_transposed(device, name, output_padding):
    x, w, y, geometry = operands(name)
    bias = random((1, x.shape[1], *[1] * (x.ndim - 2)), x.dtype.name)
    check(device, conv_transpose, y, w, bias, output_padding=output_padding, **geometry, every=True)


@pytest.mark.parametrize(("layout", "other"), [("first", "last"), ("last", "first")])
def test_result_has_the_memory_order_of_the_first_array(device, layout, other):
    x, w, dy = (
        random((2, 3, 6, 7), layout=layout),
        random((4, 3, 3, 2), layout=other),
        random((2, 4, 4, 6), layout=layout),
    )
    assert result(device, conv, x, w).strides == dy.strides
    assert result(device, conv_backward_data, dy, w, x.shape).strides == x.strides
    dw = result(device, conv_backward_weight, dy, random(x.shape, layout=other), w.shape)
    assert dw.strides == random(w.shape, layout=layout).strides


def test_out_may_be_any_view(device):
    x, w, y, geometry = operands("plain")
    check(device, conv, x, w, **geometry, out=random(y.shape, layout="sliced"), every=True)


@pytest.mark.parametrize("limit", [0, 4096])
def test_workspace_limit(device, limit):
    x, w, dy, geometry = operands("plain")
    for call in [(conv, x, w), (conv_backward_data, dy, w, x.shape), (conv_backward_weight, dy, x, w.shape)]:
        assert (
            max(c.workspace_size for c in check(device, *call, **geometry, workspace_limit=limit, every=True)) <= limit
        )


def test_deterministic_results_repeat(device):
    x, w, dy, geometry = operands("channels-last")
    for call in [(conv_backward_data, dy, w, x.shape), (conv_backward_weight, dy, x, w.shape)]:
        first, second = (check(device, *call, **geometry, deterministic=True, every=True) for _ in range(2))
        assert [y.tobytes() for y in first.values()] == [y.tobytes() for y in second.values()]


@pytest.mark.parametrize("name", ["plain", "stride-past-filter", "depthwise"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_poison_spoils_only_its_windows(device, name, poison):
    x, w, dy, geometry = operands(name)
    x[1, 2, 0, 4] = poison
    calls = [(conv, x, w), (conv_backward_weight, dy.copy(), x, w.shape), (conv_backward_data, dy, w, x.shape)]
    dy[0, 1, 2, 0] = poison
    for call in calls:
        for y in check(device, *call, **geometry, engine="numba", every=True).values():
            assert 0 < np.sum(~np.isfinite(y)) < y.size / 2
        if device.kind == "cpu":
            check(device, *call, **geometry, engine="blas", every=True)


def test_huge_stride_and_padding(device):
    x, w, geometry = random((1, 2, 3, 4)), random((3, 2, 2, 2)), {"stride": (2**30, 1), "padding": (2**30, 0)}
    y = result(device, conv, x, w, **geometry)
    assert y.shape == (1, 3, 3, 3)
    check(device, conv_backward_data, y, w, x.shape, **geometry)
    check(device, conv_backward_weight, y, x, w.shape, **geometry)


def test_dense_convolution_goes_to_the_vendor_or_the_cpus_dense_kernel(device):
    x, w = device.upload(random((4, 64, 28, 28))), device.upload(random((64, 64, 3, 3)))
    chosen = pyhipdnn.explain(conv, x, w, padding=1).candidates[0]
    assert f"{chosen.engine}:{chosen.name}".startswith(
        {"cpu": "numba:dense", "cuda": "cudnn", "hip": "miopen"}[device.traits.target]
    )
