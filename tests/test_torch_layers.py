"""The layers of `pyhipdnn.torch` against the references, and against their definitions in PyTorch's operators."""

import inspect
import pickle
from unittest import mock

import numpy as np
import onnx
import pytest
from interop_tools import torch_device, values
from onnx_models import by_onnxruntime

import pyhipdnn
from pyhipdnn import Activation, reference
from pyhipdnn._core.problem import OPERATORS

torch = pytest.importorskip("torch")
ours = pytest.importorskip("pyhipdnn.torch")

X, C, SLOPE = (2, 4, 5, 6), (4,), Activation("leaky_relu", negative_slope=0.3)
LAST = {"channel_axis": -1}
USUAL = [
    ("conv", {"x": X, "w": (4, 4, 3, 3), "bias": C, "residual": X}, {"padding": 1, "activation": SLOPE}),
    ("conv_transpose", {"x": X, "w": (4, 4, 3, 3), "bias": C}, {"stride": 2, "padding": 1, "output_padding": 1}),
    ("linear", {"x": X, "w": (3, 6), "bias": (3,)}, {}),
    ("prelu", {"x": X, "weight": C}, {}),
    ("batch_norm", {"x": X, "mean": C, "var": C, "weight": C, "bias": C, "residual": X}, {"activation": SLOPE}),
    ("batch_norm_training", {"x": X, "weight": C, "bias": C, "residual": X}, {}),
    ("group_norm", {"x": X, "weight": C, "bias": C}, {"groups": 2, "activation": "silu"}),
    ("instance_norm", {"x": X}, {}),
    ("layer_norm", {"x": X, "weight": (6,), "bias": (6,)}, {}),
    ("rms_norm", {"x": X, "weight": (6,)}, {}),
    ("softmax", {"x": X}, {}),
    ("log_softmax", {"x": X}, {"axis": 1}),
    ("max_pool", {"x": X}, {"window": 3, "stride": 2, "padding": 1}),
    ("adaptive_max_pool", {"x": X}, {"size": 1, "return_indices": True}),
    ("avg_pool", {"x": X}, {"window": 2, "ceil_mode": True}),
    ("adaptive_avg_pool", {"x": X}, {"size": 1}),
    ("resize", {"x": X}, {"size": (7, 9)}),
]
UNUSUAL = [
    ("conv", {"x": (5, 6, 4), "w": (2, 2, 2, 3), "bias": (2,)}, {"padding": "same", "stride": 2, "groups": 2, **LAST}),
    ("conv", {"x": (2, 4, 5), "w": (4, 4, 2)}, {"padding": [(2, 1)], "padding_mode": "symmetric"}),
    ("conv", {"x": (2, 4, 5), "w": (4, 4, 2)}, {"padding": [(0, 3)], "padding_mode": "circular"}),
    ("conv_transpose", {"x": (2, 4, 5), "w": (4, 4, 2)}, {"padding": [(0, 1)], "dilation": 3, "output_padding": 2}),
    ("conv_transpose", {"x": (2, 4, 5), "w": (4, 4, 3)}, {"padding": "same", "stride": 2}),
    ("batch_norm", {"x": X, "mean": (6,), "inv_std": (1, 1, 1, 6)}, LAST),
    ("layer_norm", {"x": X, "weight": (4, 6)}, {"axis": (3, 1)}),
    ("max_pool", {"x": X}, {"window": 2, "padding": [(1, 0), 1], "dilation": 2, "return_indices": True, **LAST}),
    ("avg_pool", {"x": X}, {"window": 3, "stride": 2, "padding": [(2, 0), (0, 1)], "ceil_mode": True}),
    ("avg_pool", {"x": X}, {"window": 2, "padding": "same", "dilation": 2, "count_include_pad": False}),
    ("adaptive_avg_pool", {"x": X}, {"size": (None, 4)}),
    ("resize", {"x": X}, {"size": (3, 11), "coordinates": "asymmetric"}),
    ("resize", {"x": X}, {"size": (10, 12), "mode": "nearest"}),
    ("resize", {"x": X}, {"size": (1, 9), "mode": "nearest", "coordinates": "align_corners", **LAST}),
]


def cases(chosen):
    return pytest.mark.parametrize(("name", "shapes", "options"), chosen, ids=[case[0] for case in chosen])


def inputs(shapes, place="cpu", dtype=torch.float64):
    made = {
        name: torch.tensor(values(*shape, seed=n)).to(place, dtype) for n, (name, shape) in enumerate(shapes.items())
    }
    return [x.abs() + 0.5 if name == "var" else x.requires_grad_(name != "mean") for name, x in made.items()]


def layer(name, shapes, options, module=ours):
    def function(*tensors):
        count = 2 if name in ("conv", "conv_transpose", "linear", "prelu") else 1
        named = dict(zip(list(shapes)[count:], tensors[count:], strict=True))
        results = getattr(module, name)(*tensors[:count], **named, **options)
        return tuple(results) if isinstance(results, tuple) else (results,)

    return function


def with_gradients(function, tensors):
    results = function(*tensors)
    return results, torch.autograd.grad(results[0].sin().sum(), [x for x in tensors if x.requires_grad])


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    """Our operators, with their arguments."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "pyhipdnn":
            self.seen[operator] = arguments
        return operator(*arguments, **keywords or {})


def test_every_forward_function_is_here_with_its_signature():
    forward = {kind.function for kind in OPERATORS.values() if kind.function and "backward" not in kind.function}
    assert forward <= set(ours.__all__)
    assert {name for name, _, _ in USUAL} == forward - {"activate", "local_response_norm"}
    for name, _, _ in USUAL:
        names = list(inspect.signature(getattr(ours, name)).parameters)
        assert [*names, "out", "engine"] == list(inspect.signature(getattr(pyhipdnn, name)).parameters)
    assert pickle.loads(pickle.dumps(ours.conv)) is ours.conv


@cases(USUAL + UNUSUAL)
def test_results_are_the_references_and_gradients_those_of_pytorchs_operators(device, name, shapes, options):
    function, tensors = layer(name, shapes, options), inputs(shapes, torch_device(device))
    results, gradients = with_gradients(function, tensors)
    expected = layer(name, shapes, options, reference)(*(x.detach().cpu().numpy() for x in tensors))
    torch.testing.assert_close([y.cpu() for y in results], list(map(torch.tensor, expected)))
    by_transform, vjp, transformed = torch.func.vjp(lambda *x: (function(*x)[0], function(*x)), *tensors, has_aux=True)
    torch.testing.assert_close(transformed, results)
    theirs = [dx for dx, x in zip(vjp(by_transform.cos()), tensors, strict=True) if x.requires_grad]
    torch.testing.assert_close(gradients, theirs)


@cases(USUAL)
def test_both_directions_run_our_operators_which_pass_opcheck(device, name, shapes, options):
    x, *others = inputs(shapes, torch_device(device))
    with Calls() as calls:
        with_gradients(layer(name, shapes, options), [x.contiguous(memory_format=torch.channels_last), *others])
    for suffix in ("", "_backward"):
        operator = getattr(torch.ops.pyhipdnn, name + suffix).default
        arguments = torch.utils._pytree.tree_map_only(
            torch.Tensor,
            lambda x, is_forward=not suffix: x.detach().requires_grad_(is_forward and x.requires_grad),
            calls.seen[operator],
        )
        torch.library.opcheck(operator, arguments)


@cases(USUAL)
def test_second_derivatives_and_per_sample_gradients(device, name, shapes, options):
    function, (x, *others) = layer(name, shapes, options), inputs(shapes, torch_device(device))
    assert torch.autograd.gradgradcheck(lambda *x: function(*x)[0], (x, *others), fast_mode=True, nondet_tol=1e-12)
    expected = [with_gradients(function, [one, *others])[1][0] for one in (x, -x)]
    gradient = torch.func.grad(lambda one: function(one, *others)[0].sin().sum())
    torch.testing.assert_close(torch.vmap(gradient)(torch.stack([x, -x])), torch.stack(expected))


class Network(torch.nn.Module):
    """On our functions, or with `is_ours=False` on PyTorch's."""

    def __init__(self, is_ours=True):
        super().__init__()
        torch.manual_seed(0)
        self.is_ours, self.conv, self.norm = is_ours, torch.nn.Conv2d(4, 4, 3, padding=1), torch.nn.BatchNorm2d(4)
        self.head = torch.nn.Linear(4, 3)

    def forward(self, x):
        norm, functional = self.norm, torch.nn.functional
        if not self.is_ours:
            y = functional.max_pool2d(functional.leaky_relu(norm(self.conv(x)), 0.3), 2)
            return self.head(functional.interpolate(y, x.shape[2:], mode="bilinear").mean((2, 3))).softmax(-1)
        y, parameters = ours.conv(x, self.conv.weight, self.conv.bias, padding=1), (norm.weight, norm.bias)
        if self.training:
            running = {"running_mean": norm.running_mean, "running_var": norm.running_var}
            y = ours.batch_norm_training(y, *parameters, **running, activation=SLOPE).y
        else:
            y = ours.batch_norm(y, norm.running_mean, norm.running_var, *parameters, activation=SLOPE)
        y = ours.adaptive_avg_pool(ours.resize(ours.max_pool(y, 2), x.shape[2:]), 1)
        return ours.softmax(ours.linear(y.flatten(1), self.head.weight, self.head.bias))


def step(model, x):
    gradients = torch.autograd.grad((y := model(x)).square().sum(), list(model.parameters()))
    return y, gradients, model.norm.running_mean, model.norm.running_var


@pytest.mark.parametrize("backend", ["inductor", "pyhipdnn"])
def test_a_network_compiles_as_one_graph_for_any_size(device, backend):
    torch.compiler.reset()
    model, peer = (Network(is_ours).to(torch_device(device), torch.float64) for is_ours in (True, False))
    backend = "aot_eager" if (backend, device.kind) == ("inductor", "cpu") else backend
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((2, 4, 6, 8), (3, 4, 10, 12)):
            x = torch.tensor(values(*shape)).to(torch_device(device), torch.float64)
            torch.testing.assert_close(step(compiled, x), step(peer, x))


def test_running_statistics_under_a_transform_and_products_under_autocast(device):
    model, peer = (Network(is_ours).to(torch_device(device)) for is_ours in (True, False))
    x = torch.tensor(values(*X)).to(torch_device(device))
    with torch.autograd.forward_ad.dual_level():
        torch.testing.assert_close(step(model, x), step(peer, x), rtol=0.01, atol=0.001)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert ours.conv(x, model.conv.weight).dtype == torch.bfloat16
        torch.testing.assert_close(step(model, x), step(peer, x), rtol=0.05, atol=0.01, check_dtype=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_keeps_the_lengths_free(tmp_path, dynamo):
    model, x, other = Network().eval(), torch.tensor(values(2, 4, 6, 8)), torch.tensor(values(3, 4, 10, 12))
    names = {0: "batch", 2: "height", 3: "width"}
    free = {"dynamic_shapes": [names]} if dynamo else {"dynamic_axes": {"x": names}}
    torch.onnx.export(model, (x,), path := tmp_path / "n.onnx", input_names=["x"], dynamo=dynamo, verbose=False, **free)
    assert {"Conv", "MaxPool", "Resize", "Softmax"} <= {node.op_type for node in onnx.load(path).graph.node}
    torch.testing.assert_close(torch.tensor(by_onnxruntime(path, other.numpy())[0]), model(other))


def test_a_result_and_a_plain_residual_may_be_changed_in_place():
    x, w, residual = inputs({"x": X, "w": (4, 4, 1, 1), "residual": X})
    y = ours.conv(x, w, residual=(kept := residual.clone())).relu_()
    kept.zero_()
    expected = (torch.nn.functional.conv2d(x, w) + residual).relu()
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (x, w, residual)) for each in (y, expected)))


@pytest.mark.parametrize("is_transformed", [False, True])
def test_bad_arguments_are_named(is_transformed):
    x = torch.ones(X)
    with mock.patch("pyhipdnn._torch_operators.layers.needs_definition", return_value=is_transformed):
        for call, error, words in (
            (lambda: ours.group_norm(x, 3), ValueError, "groups=3"),
            (lambda: ours.max_pool(x, 2.0), TypeError, "window must be an integer"),
            (lambda: ours.max_pool(x, x), TypeError, "window must be made of numbers"),
            (lambda: ours.softmax(x.int()), TypeError, "x must have dtype"),
            (lambda: ours.softmax(x.numpy()), TypeError, "x must be a torch.Tensor"),
            (lambda: ours.softmax(x, out=x), TypeError, "'out'"),
        ):
            with pytest.raises(error, match=words):
                call()


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, torch.tensor(values(2, 4, 3, 3))

    def forward(self, x):
        return self.function(x, self.w)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "is_pinned"),
    [
        (lambda x, w: ours.resize(x, 16, mode="nearest"), False),
        (lambda x, w: ours.conv(x, w, padding=1, padding_mode="circular"), False),
        (lambda x, w: ours.conv(x, w, stride=2, padding="same"), True),
        (lambda x, w: ours.avg_pool(x, x.shape[2:]), True),
        (lambda x, w: ours.avg_pool(x, 2, stride=1, padding="same"), True),
    ],
)
def test_a_traced_export_is_right_for_other_lengths_or_fails(tmp_path, function, is_pinned):
    model, path, (x, other) = Calling(function), tmp_path / "n.onnx", (values(2, 4, n, n) for n in (8, 11))
    torch.onnx.export(model, (torch.tensor(x),), path, input_names=["x"], dynamic_axes={"x": [2, 3]}, dynamo=False)
    if is_pinned:
        with pytest.raises(Exception, match="Split"):
            by_onnxruntime(path, other)
    x = x if is_pinned else other
    torch.testing.assert_close(torch.tensor(by_onnxruntime(path, x)[0]), model(torch.tensor(x)))


def test_the_definitions_at_kinks_with_a_wide_bias_and_for_an_empty_batch():
    def gradients(function, x):
        return [torch.autograd.grad(function(x).float().sum() * 40, x, create_graph=flag) for flag in (False, True)]

    for function in (ours.relu6, ours.hardswish):
        torch.testing.assert_close(*gradients(function, torch.tensor([-3.0, 0, 3, 6], requires_grad=True)))
    x, w = torch.ones(2000, 8, dtype=torch.float16), torch.ones(2, 8, dtype=torch.float16)
    torch.testing.assert_close(*gradients(lambda bias: ours.linear(x, w, bias), torch.ones(2, requires_grad=True)))
    empty, running = torch.ones(0, 4, 3), {"running_mean": torch.ones(4), "running_var": torch.ones(4)}
    with torch.autograd.forward_ad.dual_level():
        assert ours.group_norm(ours.batch_norm_training(empty, **running).y, 2).shape == empty.shape
    assert torch.cat(list(running.values())).tolist() == [1] * 8


def test_a_numpy_number_as_an_option_of_a_compiled_call():
    x = torch.tensor(values(*X))
    compiled = torch.compile(lambda x: ours.max_pool(x, np.int64(2)), backend="aot_eager")
    torch.testing.assert_close(compiled(x), torch.nn.functional.max_pool2d(x, 2))
