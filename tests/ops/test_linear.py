"""`linear` through the public functions, and its references against PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from operator_checks import check, random

from pyhipdnn import linear, linear_backward, reference


def test_the_references_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    x, w, bias, dy = (random(shape, "float64") for shape in ((3, 4, 7), (5, 7), (5,), (3, 4, 5)))
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, w, bias)]
    y = torch.nn.functional.linear(*tensors)
    y.backward(torch.tensor(dy))
    fused = reference.linear(x, w, bias, residual=dy, activation="relu")
    assert_allclose(fused, torch.relu(y.detach() + torch.tensor(dy)), rtol=1e-12)
    for ours, tensor in zip(reference.linear_backward(dy, x, w), tensors, strict=True):
        assert_allclose(ours, tensor.grad, rtol=1e-12)


@pytest.mark.parametrize("layout", ["first", "fortran", "reversed"])
def test_each_engine_in_both_directions(device, layout):
    x, w, dy = (random(shape, "float16", layout) for shape in ((9, 40), (24, 40), (9, 24)))
    ran = [
        *check(device, linear, x, w, random((24,)), residual=dy, activation="gelu", every=True),
        *check(device, linear_backward, dy, x, w, every=True),
    ]
    general = [candidate.engine for candidate in ran if not candidate.name.startswith(("dense", "dots"))]
    assert sorted(general) == ["blas", "blas", "numba", "numba"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_gpu_adds_the_bias_within_the_product(gpu, dtype, has_residual):
    x, w, bias, residual = (random(shape, dtype) for shape in ((3, 11, 40), (24, 40), (24,), (3, 11, 24)))
    ran = check(gpu, linear, x, w, bias, residual=residual if has_residual else None, every=True)
    assert {"gemm-with-bias", "dots"} <= {
        candidate.name.removesuffix("-8-of4").removesuffix("-4-of32") for candidate in ran
    }


@pytest.mark.parametrize(("w", "bias", "cause"), [((5, 6), (5,), "w must have shape"), ((5, 7), (7,), "bias must")])
def test_a_parameter_of_the_wrong_shape(w, bias, cause):
    with pytest.raises(ValueError, match=f"^{cause}"):
        linear(np.ones((3, 7)), np.ones(w), np.ones(bias))
