"""The norms through the public functions, and their references against PyTorch."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operator_checks import check, fetch, on, random, result

import pyhipdnn
from pyhipdnn import batch_norm_backward, batch_norm_training, group_norm, layer_norm, reference

SHAPE = (3, 6, 4, 5)


def by_torch(function, dy, **arrays):
    """The result, and the gradient for each array."""
    torch = pytest.importorskip("torch")
    tensors = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    y = function(torch.nn.functional, **tensors)
    return [t.detach().numpy() for t in (y, *torch.autograd.grad(y, list(tensors.values()), torch.tensor(dy)))]


def operands(parameter_shape, *names):
    shapes = {"x": SHAPE, "residual": SHAPE}
    return {name: random(shapes.get(name, parameter_shape), "float64", seed=n + 1) for n, name in enumerate(names)}


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


PEERS = {
    "group_norm": ((6,), {"groups": 3, "activation": "silu"}, lambda f, x, **p: f.silu(f.group_norm(x, 3, **p))),
    "instance_norm": ((6,), {}, lambda f, x, **p: f.instance_norm(x, **p)),
    "layer_norm": ((4, 5), {"axis": (2, 3)}, lambda f, x, **p: f.layer_norm(x, (4, 5), **p)),
    "rms_norm": ((6,), {"axis": 1}, lambda f, x, **p: f.rms_norm(x.movedim(1, 3), (6,), eps=1e-5, **p).movedim(3, 1)),
}


@pytest.mark.parametrize("name", PEERS)
def test_the_references_agree_with_pytorch(name):
    shape, options, peer = PEERS[name]
    dy, arrays = random(SHAPE, "float64"), operands(shape, "x", "weight", *["bias"] * (name != "rms_norm"))
    expected, x = by_torch(peer, dy, **arrays), arrays.pop("x")
    forward, backward = getattr(reference, name), getattr(reference, f"{name}_backward")
    assert_all_close([forward(x, **arrays, **options), *backward(dy, x, **arrays, **options)], expected)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norms_references_agree_with_pytorch(training):
    torch = pytest.importorskip("torch")
    dy, arrays = random(SHAPE, "float64"), operands((6,), "x", "weight", "bias", "residual")
    running = {"running_mean": np.linspace(-1, 1, 6), "running_var": np.linspace(1, 2, 6)}
    theirs = [torch.tensor(array) for array in running.values()]

    def peer(f, x, residual, **parameters):
        return f.relu(f.batch_norm(x, *theirs, **parameters, training=training, momentum=0.3) + residual)

    expected, x = by_torch(peer, dy, **arrays), arrays.pop("x")
    if training:
        y, mean, inv_std = reference.batch_norm_training(x, **arrays, **running, momentum=0.3, activation="relu")
    else:
        y = reference.batch_norm(x, *running.values(), **arrays, activation="relu")
        mean, inv_std = running["running_mean"], (running["running_var"] + 1e-5) ** -0.5
    gradients = reference.batch_norm_backward(dy, x, mean, inv_std, **arrays, training=training, activation="relu")
    assert_all_close([y, *gradients, *running.values()], [*expected, *theirs])


def channel(values):
    return np.array(values, np.float32).reshape(-1, 1)


def test_the_variance_does_not_cancel(device):
    y, mean, inv_std = result(device, batch_norm_training, channel([19999, 20000, 20001, 20000]), eps=0)
    assert (mean, inv_std) == (20000, pytest.approx(2**0.5, rel=1e-6))
    assert_allclose(y.ravel(), [-(2**0.5), 0, 2**0.5, 0], rtol=1e-6)


@pytest.mark.parametrize("layout", ["first", "last"])
def test_neither_a_far_mean_nor_an_unlike_first_row_costs_digits(device, layout):
    x = random((2, 3, 160, 200), layout=layout)
    x[0, 1, 0] = 3000
    x[:, 2] += 1e4
    check(device, batch_norm_training, x, every=True)


def test_running_statistics_move_once_for_each_call_even_while_tuning(device, cache):
    x, mean, var = (on(device, array) for array in (channel([2, 4, 9]), np.zeros(1), np.ones(1, np.float16)))
    with pyhipdnn.benchmarking():
        batch_norm_training(x, running_mean=mean, running_var=var, momentum=0.25)
    assert (
        pyhipdnn.explain(batch_norm_training, x, running_mean=mean, running_var=var, momentum=0.25).source == "measured"
    )
    assert (fetch(device, mean), fetch(device, var)) == (1.25, 4)
    batch_norm_training(x, running_mean=mean, running_var=var, momentum=0.25)
    assert (fetch(device, mean), fetch(device, var)) == (2.1875, 6.25)


def test_pytorch_hears_that_its_running_statistics_have_changed():
    torch = pytest.importorskip("torch")
    mean, var = torch.zeros(1), torch.ones(1)
    before = mean._version
    batch_norm_training(torch.tensor(channel([2, 4, 9])), running_mean=mean, running_var=var)
    assert mean._version > before


def test_out_is_the_first_result_or_all_of_them(device):
    x = on(device, random((4, 3, 8)))
    y, mean, inv_std = expected = batch_norm_training(x)
    out = tuple(on(device, np.zeros((*array.shape, 2), np.float32)[..., 0]) for array in expected)
    for given, returned, right in zip(out, batch_norm_training(x, out=out), expected, strict=True):
        assert returned is given
        assert_array_equal(fetch(device, given), fetch(device, right))
    for dresidual in ((), (None,)):
        gradients = batch_norm_backward(y, x, mean, inv_std, out=(*out, *dresidual))
        assert (gradients.dweight is out[1], gradients.dresidual) == (True, None)
    with pytest.raises(TypeError, match="a tuple with one for each result"):
        batch_norm_backward(y, x, mean, inv_std, residual=x, out=out)


X, EACH = np.ones(SHAPE, np.float32), np.ones(6, np.float32)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda **k: batch_norm_training(X[:1, :, :1, :1], **k), "more than one value for each channel"),
        (lambda **k: batch_norm_training(X, EACH[:5], **k), "weight must have shape (6,)"),
        (lambda **k: batch_norm_training(X, eps=-1, **k), "eps must not be negative"),
        (lambda **k: batch_norm_training(X, k["running_var"], **k), "weight and running_var must not overlap"),
        (lambda **k: batch_norm_training(X, **k | {"running_var": None}), "both of running_mean and running_var"),
        (
            lambda **k: batch_norm_training(X, **k | {"running_var": np.broadcast_to(EACH, 6)}),
            "running_var is read-only",
        ),
        (lambda **k: batch_norm_training(X, out=(X.copy(), k["running_mean"], EACH), **k), "running_mean and mean"),
        (lambda **k: group_norm(X, 4), "groups=4 must divide the 6 channels"),
        (lambda **k: group_norm(X, 3, channel_axis=0), "channel_axis must not be 0"),
        (lambda **k: layer_norm(X, axis=4), "axis must be between -4 and 3"),
        (lambda **k: layer_norm(X, axis=(1, -3)), "each only once"),
        (lambda **k: layer_norm(X, EACH), "weight must have shape (5,)"),
    ],
)
def test_an_error_names_its_cause_and_leaves_the_running_statistics(call, cause):
    running = {"running_mean": 7 * EACH, "running_var": 7 * EACH}
    with pytest.raises(ValueError, match=re.escape(cause)):
        call(**running)
    assert_array_equal(list(running.values()), 7)
