"""PyTorch's tensors in the plain functions."""

import numpy as np
import pytest
from interop_tools import STRONG_LRN, torch_device, values

import pyhipdnn
from pyhipdnn import reference

torch = pytest.importorskip("torch")


@pytest.fixture
def x(device):
    return torch.tensor(values(2, 8, 3, 4), device=torch_device(device))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_result_is_like_the_input(x, dtype, layout):
    x = x.to(getattr(torch, dtype), memory_format=getattr(torch, layout))
    for _ in ("cold", "warm"):
        y = pyhipdnn.relu(x)
        assert (type(y), y.stride()) == (torch.Tensor, x.stride())
        torch.testing.assert_close(y, x.relu(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, 1::2, :, 1:],
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x.flatten()[1:],
        lambda x: x[:0],
        lambda x: x[0, 0, 0, 1],
        lambda x: torch.complex(x, x).conj().imag,
    ],
    ids=["sliced", "broadcast", "offset", "empty", "scalar", "negated"],
)
def test_views(x, view):
    torch.testing.assert_close(pyhipdnn.relu(view(x)), view(x).relu(), rtol=0, atol=0)


def test_negated_view_is_not_taken_for_the_plain_one(x):
    plain, negated = torch.complex(x, x).imag, torch.complex(x, x).conj().imag
    torch.testing.assert_close(pyhipdnn.relu(x, out=plain), x.relu())
    with pytest.raises(ValueError, match="out is a negated view"):
        pyhipdnn.relu(x, out=negated)
    with pytest.raises(ValueError, match="x is a negated view"):
        pyhipdnn.plan(pyhipdnn.relu, plain)(negated)


def test_out_is_written_where_it_lies(x):
    expected = x.relu()
    assert pyhipdnn.relu(x, out=x) is x
    assert torch.equal(x, expected)


def test_overlapping_out_gets_a_temporary(x):
    expected = reference.local_response_norm(x.cpu().numpy(), **STRONG_LRN)
    pyhipdnn.local_response_norm(x, **STRONG_LRN, out=x)
    np.testing.assert_allclose(x.cpu(), expected, rtol=1e-5)


def test_scale_comes_as_a_tensor_too(x):
    expected = reference.local_response_norm(x.cpu().numpy(), **STRONG_LRN, return_scale=True)
    for out in (None, torch.empty_like(x)):
        results = pyhipdnn.local_response_norm(x, **STRONG_LRN, return_scale=True, out=out)
        assert out is None or results[0] is out
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result.cpu(), wanted, rtol=1e-5)


def test_parameters_of_a_module(x):
    layer = torch.nn.BatchNorm2d(8, device=x.device).eval()
    arguments = (x, layer.running_mean, layer.running_var, layer.weight, layer.bias)
    with torch.no_grad():
        for index, parameter in enumerate(arguments[1:]):
            parameter.copy_(torch.tensor(values(8, seed=index)).abs())
        torch.testing.assert_close(pyhipdnn.batch_norm(*arguments), layer(x))
    with pytest.raises(TypeError, match=r"weight requires a gradient.*torch\.no_grad"):
        pyhipdnn.batch_norm(*arguments)
    with torch.inference_mode():
        out = torch.empty_like(x)
        torch.testing.assert_close(pyhipdnn.batch_norm(*arguments, out=out), layer(x))


@pytest.mark.parametrize("batch", [2, 0])
def test_warm_call_never_detaches(x, batch):
    x = x[:batch].clone()
    planned = pyhipdnn.plan(pyhipdnn.relu, x)
    tracked = x.clone().requires_grad_()
    for function in (pyhipdnn.relu, planned):
        function(x), function(x, out=x)
        with pytest.raises(TypeError, match=r"x requires a gradient.*pyhipdnn\.torch"):
            function(tracked)
        with pytest.raises(TypeError, match="out requires a gradient"):
            function(x, out=tracked)


def test_tangent_is_never_dropped(x):
    pyhipdnn.relu(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(TypeError, match="x has a tangent"):
        pyhipdnn.relu(torch.autograd.forward_ad.make_dual(x, x))


def test_autograd_notices_an_overwritten_tensor(x):
    loss = (torch.ones_like(x, requires_grad=True) * x).sum()
    pyhipdnn.relu(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.int(), "x must have dtype .*, not int32"),
        (lambda x: x.to(torch.complex64).conj(), "not complex64"),
        (lambda x: x.to_sparse(), "x must be a strided tensor"),
        (lambda x: torch.nested.nested_tensor([x, x]), "not nested"),
        (lambda x: x.to("meta"), "not on meta"),
        (lambda x: torch._efficientzerotensor(x.shape), "x has no memory"),
        (lambda x: torch._subclasses.FakeTensorMode().from_tensor(x), "x is a FakeTensor"),
    ],
)
def test_tensors_that_are_not_plain_floats_are_refused(make, message):
    x = torch.ones(3, 4)
    pyhipdnn.relu(x)
    with pytest.raises(TypeError, match=message):
        pyhipdnn.relu(make(x))


@pytest.mark.filterwarnings("ignore")
def test_transforms_that_would_miss_the_call_are_refused():
    x = torch.ones(3, 4)
    pyhipdnn.relu(x), pyhipdnn.relu(x[0])
    with pytest.raises(TypeError, match="x has no memory"):
        torch.vmap(lambda row: pyhipdnn.relu(row))(x)
    planned = pyhipdnn.plan(pyhipdnn.relu, x)
    planned(x)
    for call in (lambda x: pyhipdnn.relu(x), lambda x: planned(x)):
        with pytest.raises(TypeError, match="x is being traced"):
            torch.jit.trace(call, x)


def test_torch_compile_runs_the_call_between_its_graphs():
    x = torch.tensor(values(3, 4))
    planned = pyhipdnn.plan(pyhipdnn.relu, x)
    compiled = torch.compile(lambda x: planned(1 - pyhipdnn.relu(x * 2)) + 1, backend="aot_eager")
    for data in (x, -x):
        torch.testing.assert_close(compiled(data), (1 - (data * 2).relu()).relu() + 1)


def test_libraries_may_mix_on_one_device(device, x):
    native = device.upload(values(*x.shape, seed=1))
    expected = np.where(x.cpu().numpy() > 0, device.download(native), 0)
    result = pyhipdnn.activate_backward(native, x, "relu")
    assert type(result) is type(native)
    np.testing.assert_array_equal(device.download(result), expected)


def test_host_and_device_never_mix(gpu):
    x = torch.ones(3, device=torch_device(gpu))
    with pytest.raises(TypeError, match="out is on the CPU, but x is on GPU"):
        pyhipdnn.relu(x, out=x.cpu())
