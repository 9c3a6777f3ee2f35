"""PReLU through the public functions, against PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from operator_checks import random, result

from pyhipdnn import prelu, prelu_backward


@pytest.mark.parametrize(("shape", "slopes"), [((3, 5, 7), 5), ((3, 5, 7), 1), ((9,), 1)])
def test_it_agrees_with_pytorch(device, shape, slopes):
    torch = pytest.importorskip("torch")
    x, weight, dy = random(shape, "float64"), random((slopes,), "float64"), random(shape, "float64", seed=1)
    x.flat[0] = 0
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, weight)]
    (y := torch.nn.functional.prelu(*tensors)).backward(torch.tensor(dy))
    found = [result(device, prelu, x, weight), *result(device, prelu_backward, dy, x, weight)]
    for ours, theirs in zip(found, [y.detach(), *(tensor.grad for tensor in tensors)], strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)


def test_a_weight_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"^weight must have shape \(5,\)"):
        prelu(np.ones((3, 5)), np.ones(3))
