"""The CPU's kernels for depthwise convolution, with the vectors of AVX2 and of AVX-512 on any processor."""

import dataclasses

import numpy as np
import pytest
from operator_checks import check, random

import pyhipdnn
from pyhipdnn import conv, conv_backward_data, conv_backward_weight, conv_transpose, reference
from pyhipdnn._devices import cpu
from pyhipdnn._planning.dispatch import forget_choices

pytestmark = pytest.mark.long  # each case compiles a kernel of its own

# The vector's bytes, x, the filter, dtype, layout, geometry, and the tiles of the three directions.
CASES = {
    "overlapping ends": (32, (2, 3, 13, 19), (3, 3), "float32", "first", {"padding": 1}, "7x8 7x8 4x16-by3x3"),
    "small plane": (64, (2, 3, 5, 6), (5, 5), "float16", "first", {"padding": 2}, "7x8 7x8 7x8-by5x1"),
    "stride 2": (32, (1, 2, 31, 37), (5, 4), "float32", "first", {"padding": 2, "stride": 2}, "8x8 8x16 8x8-by5x1"),
    "strides": (64, (1, 2, 20, 50), (4, 2), "float64", "first", {"stride": (3, 4)}, "7x8 6x32 4x16-by2x2"),
    "sections": (64, (1, 2, 9, 21), (19, 3), "bfloat16", "first", {"padding": (12, 1)}, "8x16 7x16 8x16-by7x1"),
    "one row": (32, (2, 2, 2100 * 8), (6,), "float32", "first", {"padding": 9}, "1x64 1x64 1x16-by1x3"),
    "last": (
        32,
        (2, 19, 6, 13),
        (3, 3),
        "float16",
        "last",
        {"padding": 1, "stride": 2},
        "7x8 8x8 1x7x8-by3x3-streamed",
    ),
    "dilated": (64, (2, 20, 9, 16), (3, 3), "float32", "last", {"padding": 2, "dilation": 2}, "8x16 8x16 1x8x16-by3x3"),
    "large": (32, (1, 35, 7, 10), (9, 17), "float32", "last", {"padding": "same"}, "7x8 7x8 1x7x8-by1x9"),
    "3d": (
        32,
        (1, 5, 5, 4, 7),
        (3, 2, 3),
        "float64",
        "last",
        {"padding": 1, "stride": (2, 1, 1)},
        "7x4 7x4 1x7x4-by2x3",
    ),
}


@pytest.fixture
def use_vectors_of(monkeypatch):
    forget_choices()
    yield lambda nbytes: monkeypatch.setattr(cpu(), "traits", dataclasses.replace(cpu().traits, vector_bytes=nbytes))
    forget_choices()


def checked_name(part, function, *arrays, **options):
    """Of the first candidate that has this part in its name."""
    names = [each.name for each in pyhipdnn.explain(function, *arrays, **options, engine="numba").candidates]
    name = next(name for name in names if part in name)
    check(cpu(), function, *arrays, **options, engine=f"numba:{name}")
    return name.removesuffix("-repacked")


def operands(name):
    _, x_shape, window, dtype, layout, geometry, _ = CASES[name]
    x, w = random(x_shape, dtype, layout), random((x_shape[1], 1, *window), dtype)
    geometry = geometry | {"groups": x_shape[1]}
    return x, w, random(reference.conv(x, w, **geometry).shape, dtype, layout, seed=1), geometry


@pytest.mark.parametrize("name", CASES)
def test_three_directions(use_vectors_of, name):
    (x, w, dy, geometry), (nbytes, *_, layout, _, tiles) = operands(name), CASES[name]
    use_vectors_of(nbytes)
    # The Inf lies where the next plane's padding would be. Each must spoil exactly its own windows.
    x[0, 0].flat[-1], dy[-1, -1].flat[dy[0, 0].size // 2] = np.inf, np.nan
    ran = [
        checked_name("strips", conv, x, w, **geometry),
        checked_name("strips", conv_backward_data, dy, w, x.shape, **geometry),
        checked_name("-by", conv_backward_weight, dy, x, w.shape, **geometry),
    ]
    kinds = ("strips-", "strips-", "")
    assert ran == [f"depthwise-{layout}-{kind}{tile}" for kind, tile in zip(kinds, tiles.split(), strict=True)]


@pytest.mark.parametrize("name", ["stride 2", "last"])
def test_bias_residual_and_activation(name):
    x, w, y, geometry = operands(name)
    epilogue = {"bias": random(w.shape[:1]), "activation": "relu"}
    checked_name("strips", conv, x, w, residual=y, **epilogue, **geometry)
    residual = random(reference.conv_transpose(y, w, **geometry).shape, x.dtype.name, CASES[name][4])
    checked_name("strips", conv_transpose, y, w, residual=residual, **epilogue, **geometry)


def test_several_filters_for_each_channel_with_an_odd_stride():
    checked_name("strips", conv, random((2, 3, 13, 29)), random((6, 1, 3, 3)), stride=3, padding=1, groups=3)


def test_a_strided_weight_gradient_is_streamed_in_many_parts(use_vectors_of):
    use_vectors_of(32)
    x, dy = random((3, 100, 29, 41), layout="last"), random((3, 100, 15, 21), layout="last", seed=1)
    name = checked_name("-by", conv_backward_weight, dy, x, (100, 1, 5, 5), stride=2, padding=2, groups=100)
    assert name == "depthwise-last-1x7x8-by1x5-streamed"


@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("nbytes", [32, 64])
def test_an_untuned_call_takes_strips(use_vectors_of, nbytes, layout):
    use_vectors_of(nbytes)
    x, w = random((2, 32, 14, 14), layout=layout), random((32, 1, 3, 3))
    for call in [(conv, x, w), (conv_backward_data, x, w, x.shape)]:
        assert "strips" in pyhipdnn.explain(*call, padding=1, groups=32).candidates[0].name
