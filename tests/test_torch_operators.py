"""`pyhipdnn.torch` against PyTorch's own operators and its checkers."""

import copy
import math
import pickle

import onnx
import pytest
from interop_tools import torch_device, values
from onnx_models import by_onnxruntime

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


def assert_transforms_agree(function, x):
    """Under a transform PyTorch's operators run, and otherwise our kernels."""
    expected = torch.stack([torch.autograd.grad(function(one).sin().sum(), one)[0] for one in x])
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda one: function(one).sin().sum()))(x), expected)
    assert torch.autograd.gradgradcheck(function, x[0], fast_mode=True)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activations_per_sample_gradients_and_second_derivative(device, name):
    assert_transforms_agree(
        lambda x: getattr(ours, name)(x, **PEERS[name][0]), tensor(device, 2, 16, dtype=torch.float64)
    )


@pytest.mark.parametrize("options", [{}, {"mode": "within"}, {"convention": "miopen", "channel_axis": 2}])
def test_those_of_lrn(device, options):
    x = tensor(device, 2, 1, 4, 3, 3, dtype=torch.float64)
    assert_transforms_agree(lambda x: ours.local_response_norm(x, 2, 2.0, **options), x)


def test_forward_mode(device):
    x = tensor(device, 16).detach()
    torch.testing.assert_close(torch.func.jvp(ours.relu, (x,), (x,))[1], x.relu())
    with (forward_ad := torch.autograd.forward_ad).dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(ours.relu(forward_ad.make_dual(x, x))).tangent, x.relu())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_keeps_an_odd_window_as_one_node(tmp_path, dynamo):
    class Layers(torch.nn.Module):
        def forward(self, x):
            return ours.local_response_norm(ours.gelu(ours.local_response_norm(x, 5, 2.0)), 4, 2.0)

    x = torch.tensor(values(2, 8, 3, 4))
    torch.onnx.export(Layers().eval(), (x,), path := tmp_path / "net.onnx", dynamo=dynamo, verbose=False)
    assert [node.op_type for node in onnx.load(path).graph.node].count("LRN") == 1
    torch.testing.assert_close(torch.tensor(by_onnxruntime(path, x.numpy())[0]), Layers()(x))


def test_bad_arguments_are_named():
    x = torch.ones(2, 3, 4)
    with pytest.raises(TypeError, match="elu has no parameter 'beta'"):
        ours.elu(x, beta=2.0)
    with pytest.raises(ValueError, match="activation must be one of"):
        ours.activate(x, "swish")
    with pytest.raises(ValueError, match="size must be between 1"):
        ours.LocalResponseNorm(0)(x)
    with pytest.raises(ValueError, match="mode must be one of"):
        torch.vmap(lambda x: ours.local_response_norm(x, 3, mode="around"))(x)


def test_module_can_be_traced_symbolically():
    x, traced = torch.randn(2, 8, 3, 4), torch.fx.symbolic_trace(torch.nn.Sequential(ours.LocalResponseNorm(5, 2.0)))
    torch.testing.assert_close(traced(x), functional.local_response_norm(x, 5, 2.0))


def test_functions_survive_pickling():
    assert pickle.loads(pickle.dumps(ours.gelu)) is ours.gelu
