"""`torch.compile(model, backend="pyhipdnn")` against the same model in eager PyTorch."""

import copy
import functools
import logging
from collections import Counter

import pytest
from interop_tools import torch_device, values

from pyhipdnn._devices import find_device

torch = pytest.importorskip("torch")
nn, F, forward_ad = torch.nn, torch.nn.functional, torch.autograd.forward_ad


class Block(nn.Module):
    def __init__(self, shrinks):
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(4, 4, 3, 1 + shrinks, 1), nn.BatchNorm2d(4), nn.ReLU6(inplace=True))
        self.main.extend([nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4)])
        self.shortcut = nn.Sequential(*[nn.Conv2d(4, 4, 1, 2), nn.BatchNorm2d(4)] * shrinks)

    def forward(self, x):
        y = self.main(x)
        y += self.shortcut(x)
        return F.relu(y, inplace=True)


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def residual_network():
    return nn.Sequential(
        Block(False), Block(True), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LogSoftmax(1)
    )


def other_layers():
    up = [nn.ConvTranspose2d(4, 4, 2, 2), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.2), nn.AvgPool2d(2)]
    up += [nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(2, 4), nn.SiLU()]
    return nn.Sequential(*up, nn.LayerNorm(16), nn.GELU(), nn.RMSNorm(16), nn.ReLU(), nn.Softmax(1))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


def pair(model, device, dtype=torch.float64, **layout):
    eager = model.to(torch_device(device), dtype, **layout)
    return eager, torch.compile(copy.deepcopy(eager), backend="pyhipdnn")


def images(device, batch=2, dtype=torch.float64):
    return torch.tensor(values(batch, 4, 8, 8), dtype=dtype, device=torch_device(device))


def step(model, x, loss=lambda y, x: y.sin().sum()):
    """All that a step gives or changes."""
    model.zero_grad()
    y = model(x := x.clone().requires_grad_())
    loss(y, x).backward()
    return [y, x.grad, *(p.grad for p in model.parameters()), *model.state_dict().values()]


def assert_same(models, x, *loss, **tolerances):
    results = []
    for model in models:
        torch.manual_seed(1)
        results.append(step(model, x, *loss))
    torch.testing.assert_close(results[1], results[0], **tolerances or {"rtol": 1e-8, "atol": 1e-9})


@pytest.mark.parametrize("make", [residual_network, other_layers])
def test_a_step_is_the_same_and_none_of_these_layers_is_left_to_pytorch(device, make):
    assert_same(models := pair(make(), device), images(device))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step(models[1], images(device))
    names = {event.name for event in profile.events()}
    assert "aten::sin" in names
    assert not [n for n in names if any(word in n for word in ("norm", "conv", "pool", "softmax", "upsample", "elu"))]


def autograd_nodes(y):
    found, waiting = set(), [y.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in found:
            found.add(node)
            waiting += [each for each, _ in node.next_functions]
    return Counter(type(node).__name__.removesuffix("Backward") for node in found)


@pytest.mark.parametrize("make", [residual_network, other_layers])
def test_neighbouring_layers_are_one_node_of_autograd(device, make):
    for is_training in (True, False):
        assert autograd_nodes(pair(make().train(is_training), device)[1](images(device)))["StretchFunction"] == 1


def test_many_steps_of_a_long_network(device, monkeypatch):
    recordings, kind = [], type(find_device(device.kind))
    record = kind.recorded
    monkeypatch.setattr(kind, "recorded", lambda self, work: recordings.append(work) or record(self, work))
    models = pair(nn.Sequential(*[Block(False) for _ in range(7)]), device)
    assert autograd_nodes(copy.deepcopy(models[1])(images(device)))["StretchFunction"] == 3

    def changed_step(model, x, number):
        for parameter in model.parameters():
            parameter.detach().mul_(0.99)
        return [each.detach().to("cpu", copy=True) for each in step(model, x.roll(number))]

    x = images(device)
    theirs, ours = ([changed_step(model, x, number) for number in range(12)] for model in models)
    torch.testing.assert_close(ours, theirs, rtol=1e-8, atol=1e-9)
    assert recordings or device.kind == "cpu"  # malloc need not repeat its addresses


def test_two_forward_passes_and_two_backward_ones(device):
    def losses(y, x, model):
        first = y.sin().sum()
        first.backward(retain_graph=True)
        return first + model(x * 2).cos().sum()

    models, x = pair(residual_network(), device), images(device)
    theirs, ours = (step(model, x, functools.partial(losses, model=model)) for model in models)
    torch.testing.assert_close(ours, theirs)


def test_heads_have_backward_passes_of_their_own(device):
    heads = [nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)) for _ in range(3)]
    results = []
    for model in pair(Function(lambda x, *heads: [head(x) for head in heads], *heads), device):
        for y in model(images(device))[:2]:
            y.sin().sum().backward()
        results.append([p.grad for p in model.parameters()])
    assert results[0][-1] is None
    torch.testing.assert_close(results[1], results[0])


def test_what_pytorch_does_not_keep_may_change_before_the_backward_pass(device):
    def function(x, conv, norm):
        residual = x * 3
        y = norm(conv(x)) + residual
        return y + residual.mul_(2)

    assert_same(pair(Function(function, nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)), device), images(device))


def test_saved_tensors_may_come_back_in_another_layout(device):
    models = pair(residual_network(), device, memory_format=torch.channels_last)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous(), lambda x: x):
        assert_same(models, images(device).contiguous(memory_format=torch.channels_last))


def plain_network():
    return nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1))


def test_an_activation_in_place_joins_a_stretch(device):
    assert_same(models := pair(plain_network(), device), images(device))
    assert autograd_nodes(models[1](images(device))).keys() == {"StretchFunction", "AccumulateGrad"}


def test_saved_tensors_may_come_back_in_another_dtype(device):
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().double(), lambda x: x):
        assert_same(pair(plain_network()[:2].append(nn.Conv2d(4, 4, 1)), device), images(device))


def test_a_frozen_start_does_not_keep_the_input(device):
    network, gradients = plain_network(), []
    network[0].requires_grad_(False)
    for model in pair(network, device):
        y = model(x := images(device))
        x.zero_()
        gradients.append(torch.autograd.grad(y.sin().sum(), list(model.parameters())[2:]))
    torch.testing.assert_close(*gradients)


def without_memory(y, x):
    return torch.autograd.grad(y.sgn().sum(), x)


def many_at_once(y, x):
    return torch.autograd.grad(y, x, torch.stack([y, y.sin()]).detach(), is_grads_batched=True)


def with_a_tangent(y, x):
    with forward_ad.dual_level():
        [dx] = torch.autograd.grad(y, x, forward_ad.make_dual(y.detach(), y.detach().sin()))
        return tuple(forward_ad.unpack_dual(dx))


@pytest.mark.parametrize("gradients", [without_memory, many_at_once, with_a_tangent])
def test_unusual_gradients_of_the_result(device, gradients):
    x = images(device).requires_grad_()
    theirs, ours = (gradients(model(x), x) for model in pair(plain_network(), device))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.long
def test_a_stretch_may_work_in_channels_last_within(device, monkeypatch):
    if device.kind == "cpu":
        monkeypatch.setattr("pyhipdnn._torch_backend.grouping._gains_from_channels_last", lambda stretch: True)
    network = nn.Sequential(*[Block(False) for _ in range(4)], Function(lambda x: x.view(len(x), -1)))
    exact, (eager, compiled) = copy.deepcopy(network).to(torch_device(device)), pair(network, device, torch.bfloat16)
    x = images(device, 16, torch.bfloat16)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        copy.deepcopy(compiled)(x)
    large = [each for each in kept if each.shape == x.shape]
    assert large
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in large)
    expected, theirs, ours = step(exact, x.float()), step(eager, x), step(compiled, x)
    for which in (0, 1):
        assert (ours[which] - expected[which]).norm() < 1.5 * (theirs[which] - expected[which]).norm()


def test_it_says_what_it_took_and_left(caplog):
    with caplog.at_level(logging.INFO, "pyhipdnn"):
        torch.compile(Function(lambda x, block: block(x).cos(), Block(False)).double(), backend="pyhipdnn")(
            torch.randn(2, 4, 8, 8).double()
        )
    [line] = [message for message in caplog.messages if message.startswith("torch.compile")]
    assert all(words in line for words in ("2 conv2d", "1 batch_norm + iadd + relu", "leaves 2 add_, 1 cos"))


def test_channels_last_eval_frozen_layers_and_another_batch(device):
    models = pair(residual_network(), device, memory_format=torch.channels_last)
    for batch, is_training in ((2, True), (3, True), (3, False)):
        for model in models:
            next(model.train(is_training).parameters()).requires_grad_(False)
        assert_same(models, images(device, batch).contiguous(memory_format=torch.channels_last))


@pytest.mark.long
def test_autocast(device):
    eager, compiled = pair(nn.Sequential(Block(False), nn.Softmax(1)), device, torch.float32)
    exact = step(copy.deepcopy(eager), x := images(device, 16, torch.float32))
    with torch.autocast(x.device.type, torch.bfloat16):
        theirs, ours = (step(model, x, lambda y, x: y.float().sin().sum()) for model in (eager, compiled))
    assert [each.dtype for each in ours] == [each.dtype for each in theirs]
    for which in (0, 1):  # the result and the input's gradient are as accurate as PyTorch's
        errors = [(each[which] - exact[which]).norm() for each in (ours, theirs)]
        assert errors[0] < 1.5 * errors[1]


def gradient_penalty(y, x):
    return torch.autograd.grad(y.sin().sum(), x, create_graph=True)[0].square().sum()


@pytest.mark.parametrize("make", [residual_network, other_layers])
def test_a_gradient_penalty(device, make):
    assert_same(pair(make(), device), images(device), gradient_penalty)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_max_pooling_keeps_only_its_indices(device, layout):
    models = pair(Function(lambda x: F.max_pool2d(x * 2, 3, 2, 1)), device)
    x = images(device).contiguous(memory_format=layout).requires_grad_()
    y = models[1](x)
    assert [each.dtype for each in y.grad_fn.saved_tensors] == [torch.int64]
    for loss in (lambda y, x: y.sin().sum(), gradient_penalty):
        assert_same(models, x.detach(), loss)


def test_checkpointing_with_dropout_and_batch_norm(device):
    def checkpointed(x, layers):
        return torch.utils.checkpoint.checkpoint(layers, x, use_reentrant=False)

    for layer in (nn.Dropout(), nn.BatchNorm2d(4)):
        torch.compiler.reset()
        assert_same(
            pair(Function(checkpointed, nn.Sequential(nn.Conv2d(4, 4, 1), layer, nn.SiLU())), device), images(device)
        )


def keeps_an_in_place_sum(x, norm):
    other = x * 2
    alias = other[:1]
    other += norm(x)
    return other.relu() + alias


@pytest.mark.parametrize(
    "function",
    [
        lambda x, norm: F.interpolate(x, scale_factor=1.3, mode="bilinear"),
        lambda x, norm: F.interpolate(x, 5, mode="bicubic"),
        lambda x, norm: F.avg_pool2d(x[0], 2) + F.avg_pool2d(x, 2, divisor_override=3),
        lambda x, norm: F.max_pool2d(x, 2, return_indices=True)[0],
        lambda x, norm: (norm(x) + x[:, :, :1]).relu(),
        lambda x, norm: F.hardswish(norm(x) + x),
        lambda x, norm: torch.vmap(torch.func.grad(lambda one: F.silu(one).softmax(0).square().sum()))(x),
        lambda x, norm: F.interpolate(x[:, :, 0, :2].float(), 82),
        keeps_an_in_place_sum,
    ],
)
def test_what_we_lack_goes_to_pytorch(device, function):
    assert_same(pair(Function(function, nn.BatchNorm2d(4)), device), images(device))


def test_out_a_narrower_sum_and_nested_tensors_are_left_alone():
    def function(x, out, nested):
        torch.softmax(x, 1, out=out)
        narrow = F.avg_pool2d(out.bfloat16(), 1)
        narrow += F.batch_norm(x + 1000, None, None, training=True)
        return out, narrow, F.relu(nested).values()

    x = torch.tensor(values(2, 4, 8, 8))
    nested = torch.nested.nested_tensor([x[0, 0, :2], x[0, 0]], layout=torch.jagged)
    ours, theirs = (f(x, torch.zeros_like(x), nested) for f in (torch.compile(function, backend="pyhipdnn"), function))
    torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0.001)


def test_wrong_arguments_fail_as_they_would():
    with pytest.raises(Exception, match="Expected more than 1 value per channel"):
        torch.compile(nn.Sequential(nn.BatchNorm1d(4), nn.ReLU()), backend="pyhipdnn")(torch.ones(1, 4))


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wide = nn.Linear(4, 50_000), nn.Linear(50_000, 4)  # enough for several buckets, at which the graph is split
        eager = nn.Sequential(*residual_network(), *wide, nn.LayerNorm(4)).double()
        shared = nn.parallel.DistributedDataParallel(copy.deepcopy(eager), bucket_cap_mb=1)
        assert_same([eager, torch.compile(shared, backend="pyhipdnn")], torch.tensor(values(2, 4, 8, 8)).double())
    finally:
        torch.distributed.destroy_process_group()
