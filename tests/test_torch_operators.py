"""`pyhipdnn.torch` against PyTorch's own operators and its checkers."""

import copy
import math
import pickle

import pytest
from interop_tools import torch_device, values

from pyhipdnn import Activation
from pyhipdnn._core.activations import ACTIVATIONS

torch = pytest.importorskip("torch")
ours = pytest.importorskip("pyhipdnn.torch")
functional = torch.nn.functional

PEERS = {
    "identity": ({}, torch.clone),
    "relu": ({}, torch.relu),
    "leaky_relu": ({"negative_slope": 0.2}, lambda x: functional.leaky_relu(x, 0.2)),
    "clamp": ({"upper": 1, "lower": -0.5}, lambda x: x.clamp(-0.5, 1)),
    "abs": ({}, torch.abs),
    "sigmoid": ({}, torch.sigmoid),
    "tanh": ({"beta": 2.0, "alpha": 0.5}, lambda x: 2 * torch.tanh(x / 2)),
    "elu": ({"alpha": 0.7}, lambda x: functional.elu(x, 0.7)),
    "softplus": ({"beta": 2.0}, lambda x: functional.softplus(x, 2)),
    "silu": ({"beta": 1.5}, lambda x: x * torch.sigmoid(1.5 * x)),
    "gelu": ({"approximate": "tanh"}, lambda x: functional.gelu(x, approximate="tanh")),
    "rectified_power": ({"shift": 1.0, "scale": 2.0, "exponent": 3.0}, lambda x: (1 + 2 * x).relu() ** 3),
    "relu6": ({}, functional.relu6),
    "hardsigmoid": ({"alpha": 0.25}, lambda x: (x / 4 + 0.5).clamp(0, 1)),
    "hardswish": ({}, functional.hardswish),
    "mish": ({}, functional.mish),
}


def tensor(device, *shape, dtype=torch.float32):
    return torch.tensor(values(*shape), dtype=dtype, device=torch_device(device), requires_grad=True)


def assert_same_with_gradient(function, peer, x):
    y, expected = function(x), peer(x)
    dy = torch.tensor(values(*x.shape, seed=1)).to(x)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(torch.autograd.grad(y, x, dy), torch.autograd.grad(expected, x, dy))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_matches_torch_and_passes_gradcheck(device, name):
    (parameters, peer), x = PEERS[name], tensor(device, 16, dtype=torch.float64)
    assert name in ours.__all__
    assert_same_with_gradient(lambda x: getattr(ours, name)(x, **parameters), peer, x)
    assert torch.autograd.gradcheck(lambda x: ours.activate(x, Activation(name, **parameters)), x)


@pytest.mark.parametrize(("size", "shape"), [(5, (2, 8, 3, 4)), (4, (2, 8, 12)), (5, (2, 8, 2, 1, 2, 3))])
def test_module_is_a_drop_in(device, size, shape):
    layer, peer = ours.LocalResponseNorm(size, 2.0, k=1.5), torch.nn.LocalResponseNorm(size, 2.0, k=1.5)
    assert repr(layer) == repr(peer)
    assert_same_with_gradient(copy.deepcopy(layer), peer, tensor(device, *shape))


@pytest.mark.parametrize("mode", ["across", "within"])
def test_lrn_passes_gradcheck(device, mode):
    x = tensor(device, 1, 4, 3, 3, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: ours.local_response_norm(x, 2, 2.0, mode=mode), x)


def test_gradient_of_a_sum_and_of_channels_last(device):
    x = tensor(device, 2, 8, 3, 4)
    y = ours.relu(x.to(memory_format=torch.channels_last))
    assert y.is_contiguous(memory_format=torch.channels_last)
    y.sum().backward()
    torch.testing.assert_close(x.grad, (x > 0).float())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("local_response_norm", (5, 2.0, 0.75, 1.0, "across", "torch", 1)),
        ("relu", ()),
        ("clamp", (0.5, math.inf, 0.0)),
    ],
)
def test_opcheck(device, name, options):
    x, operators = tensor(device, 2, 8, 3, 4), torch.ops.pyhipdnn
    torch.library.opcheck(getattr(operators, name).default, (x, *options))
    torch.library.opcheck(getattr(operators, f"{name}_backward").default, (x.detach(), x.detach(), *options))


def test_compiles_as_one_graph(device):
    layer, floor = ours.LocalResponseNorm(5, 2.0), Activation("clamp", lower=-0.5)

    def model(x):
        return ours.activate(ours.activate(layer(ours.clamp(x * 2, lower=-1.0)), floor) + 0.25, "relu")

    def peer(x):
        return (functional.local_response_norm((x * 2).clamp(-1), 5, 2.0).clamp(-0.5) + 0.25).relu()

    compiled = torch.compile(model, fullgraph=True, backend="inductor" if device.kind == "gpu" else "aot_eager")
    for batch in (2, 3):  # the second makes the shape symbolic
        assert_same_with_gradient(compiled, peer, tensor(device, batch, 8, 3, 4))


def test_derivatives_that_are_missing_raise(device):
    x = tensor(device, 16)
    (gradient,) = torch.autograd.grad(ours.relu(x).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()
    with pytest.raises(TypeError, match="no forward-mode derivatives"):
        torch.func.jvp(ours.relu, (x.detach(),), (x.detach(),))


def test_bad_arguments_are_named():
    x = torch.ones(2, 3, 4)
    with pytest.raises(TypeError, match="elu has no parameter 'beta'"):
        ours.elu(x, beta=2.0)
    with pytest.raises(ValueError, match="activation must be one of"):
        ours.activate(x, "swish")
    with pytest.raises(ValueError, match="size must be between 1"):
        ours.LocalResponseNorm(0)(x)


def test_module_can_be_traced_symbolically():
    x, traced = torch.randn(2, 8, 3, 4), torch.fx.symbolic_trace(torch.nn.Sequential(ours.LocalResponseNorm(5, 2.0)))
    torch.testing.assert_close(traced(x), functional.local_response_norm(x, 5, 2.0))


def test_functions_survive_pickling():
    assert pickle.loads(pickle.dumps(ours.gelu)) is ours.gelu
