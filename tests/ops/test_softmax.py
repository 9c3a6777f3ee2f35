"""Softmax through the public functions, and its references against PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import check, random

from pyhipdnn import reference, softmax


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_the_references_agree_with_pytorch(name):
    torch = pytest.importorskip("torch")
    x, dy = random((3, 7, 5), "float64", scale=30), random((3, 7, 5), "float64", seed=1)
    y = getattr(torch, name)(tensor := torch.tensor(x, requires_grad=True), 1)
    y.backward(torch.tensor(dy))
    assert_allclose(ours := getattr(reference, name)(x, 1), y.detach(), rtol=1e-12, atol=1e-15)
    assert_allclose(getattr(reference, f"{name}_backward")(dy, ours, 1), tensor.grad, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("length", [5000, 100_000])
def test_a_masked_start(device, length):
    x = np.array([*[-np.inf] * (length - 2), 0, 0], np.float32)
    for y in check(device, softmax, x, every=True).values():
        assert_array_equal(y, [*[0] * (length - 2), 0.5, 0.5])


@pytest.mark.parametrize("length", [5000, 100_000])
def test_a_line_without_an_answer_is_nan_and_spoils_no_other(device, length):
    x = np.full((4, length), -np.inf, np.float32)
    x[1:, :2] = [[np.inf, 0], [np.nan, 0], [3e38, -3e38]]
    for y in check(device, softmax, x, every=True).values():
        assert np.isnan(y[:3]).all()
        assert_array_equal(y[3], np.arange(length) == 0)


@pytest.mark.parametrize(("shape", "axis"), [((3, 4), 2), ((), -1)])
def test_an_axis_out_of_range(shape, axis):
    with pytest.raises(ValueError, match=r"^axis"):
        softmax(np.ones(shape), axis)
