"""The built-in suites: the inference layers of four ImageNet networks, derived from their architectures."""

from collections.abc import Callable
from typing import NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor, channels_last
from pyhipdnn._ops.activation.problem import Activate
from pyhipdnn._ops.batchnorm.problem import BatchNorm
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn._ops.lrn.problem import LRN

RELU, RELU6 = Activation("relu"), Activation("clamp", upper=6)


class SuiteLayers:
    """Collects layers. Each method takes a feature map and returns the next one."""

    def __init__(self, batch: int, dtype: str, layout: str) -> None:
        self.batch, self.dtype = batch, dtype
        self.order = channels_last(4) if checks.choice("layout", layout, ("first", "last")) == "last" else None
        self.layers: list[Problem] = []

    def map(self, channels: int, side: int) -> Tensor:
        """An image, or what pooling or concatenation leaves."""
        return Tensor.dense(self.dtype, (self.batch, channels, side, side), self.order)

    def _add(self, layer: Problem) -> Tensor:
        self.layers.append(layer)
        return layer.out

    def _conv(self, x: Tensor, channels: int, size: int, stride: int, groups: int) -> Conv:
        w = Tensor.dense(self.dtype, (channels, x.shape[1] // groups, size, size), self.order)
        return Conv(x=x, w=w, stride=stride, padding=size // 2, groups=groups)

    def conv_relu(
        self, x: Tensor, channels: int, size: int, *, stride: int = 1, groups: int = 1, padded: bool = True
    ) -> Tensor:
        conv, bias = self._conv(x, channels, size, stride, groups), Tensor.dense(self.dtype, (channels,))
        return self._add(conv.replace(bias=bias, activation=RELU, padding=conv.padding if padded else 0, out=None))

    def conv_norm(
        self,
        x: Tensor,
        channels: int,
        size: int,
        activation: Activation | None,
        *,
        stride: int = 1,
        groups: int = 1,
        residual: Tensor | None = None,
    ) -> Tensor:
        y = self._add(self._conv(x, channels, size, stride, groups))
        each = Tensor.dense(y.compute_dtype, (channels,))
        return self._add(
            BatchNorm(x=y, mean=each, var=each, weight=each, bias=each, residual=residual, activation=activation)
        )

    def lrn(self, x: Tensor) -> Tensor:
        return self._add(LRN(x=x, size=5))


def _alexnet(net: SuiteLayers) -> None:
    net.lrn(net.conv_relu(net.map(3, 227), 96, 11, stride=4, padded=False))
    net.lrn(net.conv_relu(net.map(96, 27), 256, 5, groups=2))
    x = net.conv_relu(net.map(256, 13), 384, 3)
    net.conv_relu(net.conv_relu(x, 384, 3, groups=2), 256, 3, groups=2)


# For each side of the map, each module's widths: 1x1, 3x3 reduction, 3x3, 5x5 reduction, 5x5, pool projection.
_INCEPTION = {
    28: [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    14: [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    7: [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
}


def _googlenet(net: SuiteLayers) -> None:
    net.conv_relu(net.map(3, 224), 64, 7, stride=2)
    x = net.conv_relu(net.lrn(net.map(64, 56)), 64, 1)
    channels = net.lrn(net.conv_relu(x, 192, 3)).shape[1]
    for side, modules in _INCEPTION.items():
        for one, before_three, three, before_five, five, pooled in modules:
            x = net.map(channels, side)
            net.conv_relu(x, one, 1)
            net.conv_relu(net.conv_relu(x, before_three, 1), three, 3)
            net.conv_relu(net.conv_relu(x, before_five, 1), five, 5)
            net.conv_relu(x, pooled, 1)
            channels = one + three + five + pooled


def _resnet50(net: SuiteLayers) -> None:
    net.conv_norm(net.map(3, 224), 64, 7, RELU, stride=2)
    x = net.map(64, 56)
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            y = net.conv_norm(net.conv_norm(x, width, 1, RELU), width, 3, RELU, stride=stride)
            shortcut = x if block else net.conv_norm(x, 4 * width, 1, None, stride=stride)
            x = net.conv_norm(y, 4 * width, 1, RELU, residual=shortcut)


# Each stage's expansion, channels, blocks and first stride.
_INVERTED_RESIDUALS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def _mobilenet(net: SuiteLayers) -> None:
    x = net.conv_norm(net.map(3, 224), 32, 3, RELU6, stride=2)
    for expansion, channels, blocks, first_stride in _INVERTED_RESIDUALS:
        for block in range(blocks):
            width = expansion * x.shape[1]
            y = net.conv_norm(x, width, 1, RELU6) if expansion > 1 else x
            y = net.conv_norm(y, width, 3, RELU6, stride=1 if block else first_stride, groups=width)
            x = net.conv_norm(y, channels, 1, None, residual=x if block else None)
    net.conv_norm(x, 1280, 1, RELU6)


class _Suite(NamedTuple):
    build: Callable[[SuiteLayers], None]
    batch: int
    dtype: str
    layout: str


SUITES = {
    "alexnet": _Suite(_alexnet, 8, "float32", "first"),
    "googlenet": _Suite(_googlenet, 8, "float32", "first"),
    "resnet50": _Suite(_resnet50, 8, "float16", "last"),
    "mobilenet": _Suite(_mobilenet, 8, "float16", "last"),
}


def network(name: str, batch: int | None = None, dtype: str | None = None, layout: str | None = None) -> list[Problem]:
    """Every layer in running order, with repeats, fused as a program would call it. `layout` is "first" or "last"."""
    usual = SUITES[checks.choice("the suite", name, SUITES)]
    net = SuiteLayers(usual.batch if batch is None else batch, dtype or usual.dtype, layout or usual.layout)
    usual.build(net)
    return net.layers


def suite(name: str, batch: int | None = None, dtype: str | None = None, layout: str | None = None) -> list[Problem]:
    """The network's distinct layers. Each fused activation also appears on its own."""
    problems: list[Problem] = []
    for layer in network(name, batch, dtype, layout):
        problems.append(layer)
        if activation := layer.options.get("activation"):
            problems.append(Activate(x=layer.out, activation=activation))
    return list(dict.fromkeys(problems))
