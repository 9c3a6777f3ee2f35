"""PyTorch, eager and compiled. Like ours, it gets no TF32."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import data
import numpy as np
import torch
from sides import Absent, Binder, Call
from torch.nn import functional

from pyhipdnn import Problem
from pyhipdnn._devices import Device
from pyhipdnn._ops.conv.problem import Convolution
from pyhipdnn._ops.norm.problem import Norm
from pyhipdnn._ops.pool.problem import Pooling

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False

_ACTIVATIONS = {
    "identity": torch.clone,
    "abs": torch.abs,
    "clamp": lambda x: functional.hardtanh(x, 0, 3e38 if x.element_size() > 2 else 6e4),
    "tanh": torch.tanh,
    "rectified_power": lambda x, shift, exponent: torch.relu(x + shift) ** exponent,
}


def tensor(array: Any) -> torch.Tensor | None:
    if array is None:
        return None
    is_bfloat16 = array.dtype.name == "bfloat16"
    shared = torch.from_dlpack(array.view(np.int16) if is_bfloat16 else array)
    return shared.view(torch.bfloat16) if is_bfloat16 else shared


def _convolution(problem: Convolution) -> Callable[..., torch.Tensor]:
    padding, wanted = [before for before, _ in problem.padding], int(problem.direction == "weight")
    geometry = (None, problem.stride, padding, problem.dilation, False, [0] * len(padding), problem.groups)

    def gradient(dy: Any, other: Any) -> torch.Tensor:
        unread = torch.empty_strided(problem.out.shape, problem.out.steps, dtype=dy.dtype, device=dy.device)
        x, w = (other, unread) if wanted else (unread, other)
        return torch.ops.aten.convolution_backward(dy, x, w, *geometry, [not wanted, bool(wanted), False])[wanted]

    return (lambda x, w, *_: torch.convolution(x, w, *geometry)) if problem.direction == "forward" else gradient


def _forward(problem: Problem) -> Callable[..., torch.Tensor]:
    options = problem.options
    if activation := options.get("activation"):
        named = _ACTIVATIONS.get(activation.name) or getattr(functional, activation.name)
        activate = functools.partial(named, **activation.changed_parameters)

    def batchnorm(x: Any, mean: Any, var: Any, weight: Any, bias: Any, _: None, residual: Any) -> torch.Tensor:
        y = functional.batch_norm(x, mean, var, weight, bias)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if activation else y

    def lrn(x: Any) -> torch.Tensor:
        size, alpha = options["size"], options["alpha"]
        if options["mode"] == "across":
            return functional.local_response_norm(x, size, alpha)
        return x * (1 + alpha * functional.avg_pool2d(x * x, size, 1, size // 2)) ** -0.75

    def pool(x: Any) -> torch.Tensor:
        if "window" not in options:
            # For a global maximum, amax is many times faster than adaptive_max_pool2d.
            return x.amax((2, 3), keepdim=True) if problem.reduction == "max" else functional.adaptive_avg_pool2d(x, 1)
        function = getattr(functional, f"{problem.reduction}_pool2d")
        return function(x, options["window"], options["stride"], [p[0] for p in options["padding"]])

    def norm(x: Any, weight: Any, bias: Any = None, residual: Any = None) -> torch.Tensor:
        if "axis" in options:
            moved, eps = x.movedim(options["axis"][0], -1), options["eps"]
            if problem.is_centred:
                return functional.layer_norm(moved, weight.shape, weight, bias, eps).movedim(-1, options["axis"][0])
            return functional.rms_norm(moved, weight.shape, weight, eps).movedim(-1, options["axis"][0])
        if "groups" in options:
            y = functional.group_norm(x, options["groups"], weight, bias)
        elif problem.by_image:
            y = functional.instance_norm(x, weight=weight, bias=bias)
        else:
            y = functional.batch_norm(x, None, None, weight, bias, training=True)
        y = y if residual is None else y + residual
        return activate(y) if activation else y

    def linear(x: Any, w: Any, bias: Any, _: None) -> torch.Tensor:
        y = functional.linear(x, w, bias)
        return activate(y) if activation else y

    if isinstance(problem, Convolution):
        return _convolution(problem)
    if problem.operator == "linear":
        return linear
    if problem.operator == "linear_backward":
        return lambda dy, x, w: (dy @ w, dy.T @ x, dy.sum(0))
    if isinstance(problem, Norm):
        return norm
    if problem.operator.startswith("resize"):
        size = (problem.dy if problem.is_backward else problem.out).shape[2:]
        mode = "bilinear" if problem.mode == "linear" else "nearest-exact"
        return functools.partial(functional.interpolate, size=size, mode=mode)
    if problem.operator.startswith("softmax"):
        return functools.partial(functional.softmax, dim=problem.axis)
    if isinstance(problem, Pooling):
        is_routed = problem.is_backward and problem.operator.startswith("adaptive_max")  # amax shares among ties
        return functools.partial(functional.adaptive_max_pool2d, output_size=1) if is_routed else pool
    return {"batchnorm": batchnorm, "lrn": lrn}.get(problem.operator.removesuffix("_backward")) or activate


def _bound_norm(function: Callable[..., torch.Tensor], tensors: dict[str, Any]) -> Call:
    given = {name: tensors[name] for name in ("x", "weight", "bias", "residual") if tensors.get(name) is not None}
    if "dy" not in tensors:
        return functools.partial(function, **given)
    y = function(**{name: tensor.requires_grad_() for name, tensor in given.items()})
    return lambda: torch.autograd.grad(y, list(given.values()), tensors["dy"], retain_graph=True)[0]


def _bound(problem: Problem, function: Callable[..., torch.Tensor], device: Device) -> list[Binder]:
    def bind(arrays: list[Any]) -> Call:
        tensors = list(map(tensor, arrays))
        if isinstance(problem, Norm):
            return _bound_norm(function, dict(zip(problem.INPUTS, tensors, strict=True)))
        if problem.operator == "softmax_backward":
            return functools.partial(torch._softmax_backward_data, *tensors, problem.axis, tensors[0].dtype)
        if problem.operator == "linear_backward" or not problem.operator.endswith("_backward"):
            return functools.partial(function, *tensors)
        dy, x = tensors[0], tensors[1] if len(tensors) > 1 else tensor(data.random(problem.out, device))
        x.requires_grad_()
        y = function(x)  # only the backward pass is timed, and it keeps whatever the forward pass saved
        return lambda: torch.autograd.grad(y, x, dy, retain_graph=True)[0]

    return [bind]


def eager(problem: Problem, device: Device) -> list[Binder]:
    if problem.operator == "activation_backward" and problem.activation.name == "identity":
        raise Absent  # it hands dy on, and runs nothing
    if device.kind == "cpu":
        torch.set_num_threads(device.traits.units)
        if problem.operator == "lrn" and problem.first.itemsize == 2:
            raise Absent
    return _bound(problem, _forward(problem), device)


def compiled(problem: Problem, device: Device) -> list[Binder]:
    return _bound(problem, _compiled(problem), device)


@functools.cache
def _compiled(problem: Problem) -> Callable[..., torch.Tensor]:
    return compile_statically(_forward(problem))


def compile_statically(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    import torch._functorch.config
    import torch._inductor.config

    # Past the first limit PyTorch would quietly stop compiling. The benchmark compiles in parallel itself.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    torch._inductor.config.compile_threads = 1
    torch._functorch.config.donated_buffer = False
    return torch.compile(function, dynamic=False, fullgraph=True)


def use_own_stream() -> None:
    """A backward pass can be captured only on the stream of its forward pass, which must not be the default one."""
    torch.cuda.set_stream(torch.cuda.Stream())


def time_on_gpu(calls: Sequence[Call], samples: int) -> list[float]:
    """As `Device.time`, but with PyTorch's own capture, which its allocator needs."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        results = [call() for call in calls]  # kept, so that outputs rotate too
    finally:
        graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(samples + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    del results
    return [events[i].elapsed_time(events[i + 1]) / 1e3 / len(calls) for i in range(samples)]
