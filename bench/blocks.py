"""ResNet-50's residual blocks. Every side gets the same weights, with batch norm folded into them."""

import functools
from collections.abc import Callable
from typing import Any

import data
import torch
import torch_sides
from sides import Call

import pyhipdnn
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device

STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))
"""Width, blocks and first stride."""
_LAST = (0, 2, 3, 1)
Layer = tuple[Any, Any, int]


def _layer(inputs: int, outputs: int, taps: int, stride: int, device: Device) -> Layer:
    w = data.random(Tensor.dense("float16", (outputs, inputs, taps, taps), _LAST), device, (inputs * taps**2) ** -0.5)
    return w, data.random(Tensor.dense("float16", [outputs]), device, 0.1), stride


def _network(device: Device) -> list[list[Layer]]:
    blocks, channels = [], 64
    for width, count, first_stride in STAGES:
        for index in range(count):
            stride = 1 if index else first_stride
            shapes = [(channels, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
            shapes += [] if index else [(channels, 4 * width, 1, stride)]
            blocks.append([_layer(*shape, device) for shape in shapes])
            channels = 4 * width
    return blocks


def _forward(conv: Callable[..., Any], x: Any, blocks: list[list[Layer]]) -> Any:
    for first, second, third, *projection in blocks:
        shortcut = conv(x, *projection[0], None, False) if projection else x
        x = conv(conv(conv(x, *first, None, True), *second, None, True), *third, shortcut, True)
    return x


def _torch_conv(x: Any, w: Any, bias: Any, stride: int, residual: Any, relu: bool) -> Any:
    y = torch.nn.functional.conv2d(x, w, bias, stride, w.shape[2] // 2)
    y = y if residual is None else y.add_(residual)
    return y.relu_() if relu else y


def _ours(x: Any, blocks: list[list[Layer]], device: Device) -> Call:
    steps = []

    def conv(x: Any, w: Any, bias: Any, stride: int, residual: Any, relu: bool) -> Any:
        options = {"stride": stride, "padding": w.shape[2] // 2, "activation": "relu" if relu else None}
        plan = pyhipdnn.plan(pyhipdnn.conv, x, w, bias, residual=residual, **options)
        out, workspace = plan(x, w, bias, residual), device.allocate(plan.workspace_size)
        steps.append(functools.partial(plan, x, w, bias, residual, out=out, workspace=workspace))
        return out

    _forward(conv, x, blocks)
    return lambda: [step() for step in steps][-1]


@functools.cache
def _compiled() -> Callable[..., Any]:
    return torch_sides.compile_statically(_forward)


def checked_call(side: str, batch: int, device: Device) -> Call:
    x, blocks = data.random(Tensor.dense("float16", (batch, 64, 56, 56), _LAST), device), _network(device)
    device.synchronize()

    def converted(convert: Callable[[Any], Any]) -> list[list[Layer]]:
        return [[(convert(w), convert(bias), stride) for w, bias, stride in block] for block in blocks]

    if side == "tuned":
        call = _ours(x, blocks, device)
    else:
        forward = _compiled() if side == "torch.compile" else _forward
        call = functools.partial(forward, _torch_conv, torch_sides.tensor(x), converted(torch_sides.tensor))
    expected = _forward(
        _torch_conv, torch_sides.tensor(x)[-1:].double(), converted(lambda a: torch_sides.tensor(a).double())
    )
    data.require_close(data.on_host(call()[-1:], device), data.on_host(expected, device), "float16")
    return call
