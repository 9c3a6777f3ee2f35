"""Prints convolutions of common networks, each in a random setting, for judging the cost model.

python bench/layers.py validation|unseen > problems.txt
"""

import random
import sys
from collections.abc import Iterator
from typing import NamedTuple

from pyhipdnn import Problem


class Layer(NamedTuple):
    channels: int
    side: int
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1


def _stages(*widths: int, side: int = 56) -> list[tuple[int, int]]:
    return [(width, -(-side // 2**stage)) for stage, width in enumerate(widths)]


def resnet18() -> Iterator[Layer]:
    for width, side in _stages(64, 128, 256):
        yield from (Layer(width, side, 2 * width, 3, 2), Layer(width, side, 2 * width, 1, 2))
        yield Layer(2 * width, side // 2, 2 * width, 3)


def resnext50() -> Iterator[Layer]:
    for width, side in _stages(128, 256, 512, 1024):
        yield from (Layer(width, side, width, 3, 1, 32), Layer(width, side, 2 * width, 1))
        yield Layer(2 * width, side, width, 1)


def densenet121() -> Iterator[Layer]:
    for width, side in _stages(160, 352, 736, 928):
        yield from (Layer(width, side, 128, 1), Layer(128, side, 32, 3))


def efficientnet_b0() -> Iterator[Layer]:
    for narrow, side, taps, stride in ((16, 112, 3, 2), (24, 56, 5, 2), (40, 28, 5, 1), (80, 14, 3, 1), (192, 7, 5, 1)):
        yield from (Layer(narrow, side, 6 * narrow, 1), Layer(6 * narrow, side // stride, narrow, 1))
        yield Layer(6 * narrow, side, 6 * narrow, taps, stride, 6 * narrow)


def convnext_tiny() -> Iterator[Layer]:
    yield Layer(3, 224, 96, 4, 4)
    for width, side in _stages(96, 192, 384):
        yield from (Layer(width, side, width, 7, 1, width), Layer(width, side, 2 * width, 2, 2))


def unet() -> Iterator[Layer]:
    yield Layer(3, 128, 32, 3)
    for width, side in _stages(32, 64, 128, 256, side=128):
        yield from (Layer(width, side, width, 3), Layer(2 * width, side, width, 3))


def inception_v3() -> Iterator[Layer]:
    yield from (Layer(3, 299, 32, 3, 2), Layer(64, 73, 80, 1), Layer(80, 73, 192, 3), Layer(288, 35, 48, 1))
    yield from (Layer(48, 35, 64, 5), Layer(96, 35, 96, 3), Layer(288, 35, 384, 3, 2), Layer(768, 17, 160, 1))
    yield from (Layer(448, 8, 384, 3), Layer(2048, 8, 320, 1))


def yolov5s() -> Iterator[Layer]:
    for width, side in _stages(32, 64, 128, 256, side=160):
        yield from (Layer(width, side, 2 * width, 3, 2), Layer(2 * width, side // 2, width, 1))
        yield Layer(width, side // 2, width, 3)


def squeezenet() -> Iterator[Layer]:
    for narrow, side in ((16, 55), (32, 27), (48, 13), (64, 13)):
        yield from (Layer(8 * narrow, side, narrow, 1), Layer(narrow, side, 4 * narrow, 3))


def mobilenet_v3() -> Iterator[Layer]:
    for narrow, wide, side, taps, stride in ((24, 72, 56, 3, 1), (40, 120, 28, 5, 1), (112, 672, 14, 5, 2)):
        yield from (Layer(narrow, side, wide, 1), Layer(wide, side, wide, taps, stride, wide))


def darknet53() -> Iterator[Layer]:
    for width, side in _stages(64, 128, 256, 512, side=104):
        yield from (Layer(2 * width, side, width, 1), Layer(width, side, 2 * width, 3))


def xception() -> Iterator[Layer]:
    for width, side, wider in ((128, 74, 256), (256, 37, 728), (728, 19, 1024), (1536, 10, 2048)):
        yield from (Layer(width, side, width, 3, 1, width), Layer(width, side, wider, 1))


def regnet_y() -> Iterator[Layer]:
    for width, side in ((144, 28), (320, 14), (784, 7)):
        yield from (Layer(width, side, width, 3, 1, width // 16), Layer(width, side, width, 1))


def wide_resnet() -> Iterator[Layer]:
    yield from (Layer(160, 32, 160, 3), Layer(160, 32, 320, 3, 2), Layer(320, 16, 320, 3), Layer(640, 8, 640, 3))


def vgg16() -> Iterator[Layer]:
    yield from (Layer(64, 112, 128, 3), Layer(256, 56, 256, 3), Layer(512, 28, 512, 3), Layer(512, 14, 512, 3))


def mnasnet() -> Iterator[Layer]:
    for narrow, wide, side, taps, stride in ((16, 48, 112, 3, 2), (40, 240, 28, 5, 2), (96, 576, 14, 3, 1)):
        yield from (Layer(narrow, side, wide, 1), Layer(wide, side, wide, taps, stride, wide))


def googlenet() -> Iterator[Layer]:
    yield from (Layer(192, 28, 96, 1), Layer(96, 28, 128, 3), Layer(16, 28, 32, 5), Layer(528, 14, 160, 1))
    yield Layer(192, 7, 384, 3)


def hrnet() -> Iterator[Layer]:
    yield from (Layer(18, 56, 18, 3), Layer(18, 56, 36, 3, 2), Layer(72, 14, 72, 3), Layer(144, 7, 36, 1))


NETWORKS = {
    "validation": (
        *(resnet18, resnext50, densenet121, efficientnet_b0, convnext_tiny),
        *(unet, inception_v3, yolov5s, squeezenet, mobilenet_v3),
        *(darknet53, xception, regnet_y, wide_resnet),
    ),
    "unseen": (vgg16, mnasnet, googlenet, hrnet),
}
"""The validation ones serve to choose the model's constants. Nothing was fitted to, or chosen by, the unseen ones.
Whoever does that must replace them."""
SETTINGS_FOR_EACH_LAYER = 6


def problem(layer: Layer, chance: random.Random) -> Problem:
    channels, side, filters, taps, stride, groups = layer
    batch, layout = chance.choice((1, 8, 32, 64)), chance.choice(("", ":last"))
    dtype, padding = chance.choice(("f32", "f32", "f16", "bf16")), taps // 2 * (taps % 2)
    out = (side + 2 * padding - taps) // stride + 1
    image, weights = f"{batch}x{channels}x{side}x{side}", f"{filters}x{channels // groups}x{taps}x{taps}"
    x, w, dy = (f"{dtype}:{shape}{layout}" for shape in (image, weights, f"{batch}x{filters}x{out}x{out}"))
    operation = chance.choice(
        (
            f"conv x={x} w={w}",
            f"conv x={x} w={w} bias={dtype}:{filters} activation=relu",
            f"conv_backward_data dy={dy} w={w} x_shape={image.replace('x', ',')}",
            f"conv_backward_weight dy={dy} x={x} w_shape={weights.replace('x', ',')}",
        )
    )
    return Problem.parse(f"{operation} stride={stride} padding={padding} groups={groups}")


if __name__ == "__main__":
    chance = random.Random(0)
    for network in NETWORKS[sys.argv[1]]:
        for layer in network():
            for _ in range(SETTINGS_FOR_EACH_LAYER):
                print(problem(layer, chance))
