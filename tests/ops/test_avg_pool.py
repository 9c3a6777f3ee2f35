"""Average pooling through the public functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from operator_checks import check, fetch, laid_out, on, random, result
from pool_cases import SIZES, WINDOWS, by_torch, images_and_windows, row

from pyhipdnn import adaptive_avg_pool, adaptive_avg_pool_backward, avg_pool, avg_pool_backward, reference


@pytest.mark.parametrize("count_include_pad", [True, False])
@pytest.mark.parametrize(("shape", "keywords"), WINDOWS, ids=str)
def test_the_reference_agrees_with_pytorch(shape, keywords, count_include_pad):
    x, keywords = random(shape, "float64"), keywords | {"count_include_pad": count_include_pad}
    [y], dy, dx = by_torch("avg_pool", x, **keywords)
    assert_allclose(reference.avg_pool(x, **keywords), y, atol=1e-14)
    assert_allclose(reference.avg_pool_backward(dy, shape, **keywords), dx, atol=1e-14)


@pytest.mark.parametrize(("shape", "size"), SIZES, ids=str)
def test_the_adaptive_reference_agrees_with_pytorch(shape, size):
    [y], dy, dx = by_torch("adaptive_avg_pool", x := random(shape, "float64"), size)
    assert_allclose(reference.adaptive_avg_pool(x, size), y, atol=1e-14)
    assert_allclose(reference.adaptive_avg_pool_backward(dy, shape), dx, atol=1e-14)


def test_uneven_adaptive_windows(device):
    y = result(device, adaptive_avg_pool, row([1, 2, 4, 8, 16, 32, 64]), 3)
    assert_allclose(y.ravel(), [7 / 3, 28 / 3, 112 / 3], rtol=1e-6)


def test_a_long_sum_keeps_its_digits(device):
    x = np.full((1, 2, 1500, 1400), 0.1, np.float32)
    for y in check(device, adaptive_avg_pool, x, 1, every=True).values():
        assert_allclose(y, x[:, :, :1, :1], rtol=3e-7)


@pytest.mark.parametrize(("dtype", "layout"), [("float16", "first"), ("bfloat16", "last"), ("float64", "sliced")])
def test_every_candidate(device, dtype, layout):
    x, dy = random((2, 8, 13, 16), dtype, layout), random((2, 8, 7, 8), dtype, layout, seed=1)
    keywords = {"window": 3, "stride": 2, "padding": 1, "count_include_pad": layout == "last", "every": True}
    check(device, avg_pool, x, **keywords)
    check(device, avg_pool_backward, dy, x.shape, **keywords)
    check(device, adaptive_avg_pool, x, 1, every=True)
    check(device, adaptive_avg_pool_backward, dy[:, :, :1, :1].copy(), x.shape, every=True)


@given(images_and_windows(), st.booleans())
def test_any_view_and_window(device, call, count_include_pad):
    x, keywords = call[0], call[1] | {"count_include_pad": count_include_pad, "engine": "numba:looping"}
    check(device, avg_pool_backward, result(device, avg_pool, x, **keywords), x.shape, **keywords)


@pytest.mark.parametrize("x_shape", [(1, 1), (1, 1, 0), (1, 1, -4)])
def test_a_wrong_x_shape_is_named(x_shape):
    with pytest.raises(ValueError, match="x_shape"):
        avg_pool_backward(row([1, 2]), x_shape, 2)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("float64", 1e-13)])
@pytest.mark.parametrize(("layout", "size"), [("first", 1), ("last", 1), ("first", 2)])
def test_a_million_equal_values_round_all_one_way_and_still_average_to_themselves(device, dtype, bound, layout, size):
    x = on(device, laid_out(np.full((1, 2, 1024, 1024), 0.1, dtype), layout))
    assert_allclose(fetch(device, adaptive_avg_pool(x, size)), np.array(0.1, dtype), rtol=bound)
