"""Resizing through the public functions, and its references against PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import check, random, result

from pyhipdnn import reference, resize, resize_backward

MODES, COORDINATES = ("linear", "nearest"), ("half_pixel", "align_corners", "asymmetric")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"mode": "bilinear"}),
        ({"coordinates": "align_corners"}, {"mode": "bilinear", "align_corners": True}),
        ({"mode": "nearest"}, {"mode": "nearest-exact"}),
        ({"mode": "nearest", "coordinates": "asymmetric"}, {"mode": "nearest"}),
    ],
)
@pytest.mark.parametrize("size", [(10, 16), (3, 13), (1, 8)])
def test_the_references_agree_with_pytorch(ours, theirs, size):
    torch = pytest.importorskip("torch")
    x, dy = random((2, 3, 5, 8), "float64"), random((2, 3, *size), "float64")
    y = torch.nn.functional.interpolate(tensor := torch.tensor(x, requires_grad=True), size, **theirs)
    y.backward(torch.tensor(dy))
    assert_allclose(reference.resize(x, size, **ours), y.detach(), atol=1e-13)
    assert_allclose(reference.resize_backward(dy, x.shape, **ours), tensor.grad, atol=1e-13)


def test_a_tie_goes_up_and_a_weight_of_zero_lets_no_infinity_through(device):
    x = np.array([[[1, np.inf, 3]]], np.float32)
    assert result(device, resize, x, 5, mode="nearest", coordinates="align_corners").ravel().tolist() == [
        1,
        np.inf,
        np.inf,
        3,
        3,
    ]
    assert_array_equal(result(device, resize, x, 3), x)


@given(st.integers(1, 12), st.integers(1, 40), st.sampled_from(MODES), st.sampled_from(COORDINATES))
def test_any_lengths(device, extent, size, mode, coordinates):
    x = random((1, 2, extent))
    check(device, resize, x, size, mode=mode, coordinates=coordinates)
    check(device, resize_backward, random((1, 2, size)), x.shape, mode=mode, coordinates=coordinates)


def test_an_error_names_its_argument():
    x = np.ones((1, 2, 3, 4))
    for call, name in ((lambda: resize(x, 0), "size"), (lambda: resize_backward(x, (1, 3, 3, 4)), "x_shape")):
        with pytest.raises(ValueError, match=f"^{name}"):
            call()
