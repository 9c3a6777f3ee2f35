"""The built-in checks of the norms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyhipdnn._accuracy.cases import FORMATS, LAYOUTS, PlantedFault, Scene, awkward_views, with_gradients
from pyhipdnn._core.tensor import Tensor

# Whole vectors and none, few channels and many, and a line long enough for several parts.
_IMAGES = ("3x40x12x20", "70x18x7x11", "2x6x191x213", "1x3x96x128")


def _over_channels(operator: str, x: str, options: str = "") -> list[str]:
    tensor = Tensor.parse(x)
    each = f"{tensor.compute_dtype}:{tensor.shape[1]}"
    return with_gradients(f"{operator} x={x} weight={each} bias={each} eps=0.01 {options.format(x=x, each=each)}")


def _over_axes(operator: str, x: str, *axes: int) -> list[str]:
    tensor = Tensor.parse(x)
    each = f"{tensor.compute_dtype}:{'x'.join(str(tensor.shape[axis]) for axis in axes)}"
    bias = f"bias={each}" * (operator == "layer_norm")
    return with_gradients(f"{operator} x={x} weight={each} {bias} eps=0.01 axis={','.join(map(str, axes))}")


_TRAINING = "running_mean={each} running_var={each} momentum=0.3"


def quick() -> Iterator[str]:
    yield from _over_channels("batchnorm_training", "f32:3x5x12x20")
    yield from _over_channels("group_norm", "f32:3x6x12x20", "groups=2")
    yield from _over_channels("instance_norm", "f32:3x5x12x20")
    yield from _over_axes("layer_norm", "f32:3x5x12x20", 3)
    yield from _over_axes("rms_norm", "f32:3x5x12x20", 3)
    yield _over_channels("batchnorm_training", "f32:3x5x12x20", _TRAINING)[0]
    yield "axis_norm x=f32:3x5x12x20 weight=f32:20 bias=f32:20"
    yield "axis_norm_backward dy=f32:3x5x12x20 x=f32:3x5x12x20 mean=f32:3x5x12x1 inv_std=f32:3x5x12x1 weight=f32:20"


def full() -> Iterator[str]:
    for dtype, layout in FORMATS:
        for shape in _IMAGES if dtype == "f16" else _IMAGES[:1]:
            x = f"{dtype}:{shape}:{layout}"
            yield from _over_channels("batchnorm_training", x, _TRAINING + " residual={x} activation=relu")
            yield from _over_channels("group_norm", x, f"groups={3 if shape != _IMAGES[0] else 5} activation=silu")
        yield from _over_channels("batchnorm_training", f"{dtype}:1x8x9x12:{layout}", _TRAINING + " activation=relu")
        x = f"{dtype}:{_IMAGES[0]}:{layout}"
        yield from _over_channels("instance_norm", x, "activation=silu")
        for operator in ("layer_norm", "rms_norm"):
            yield from _over_axes(operator, x, 1)
    yield from _over_channels("batchnorm_training", "f16:2x3x64x72")  # many turns in one part
    yield from _over_channels("batchnorm_training", "f16:32x256x56x56:last", _TRAINING)  # more than a cache holds
    for layout in LAYOUTS:
        x = f"f32:3x6x9x11:{layout}"
        yield f"batchnorm_backward dy={x} x={x} mean=f64:6 inv_std=f16:1x6x1x1 training=false"
        yield from with_gradients(f"group_norm x={x} groups=3 channel_axis=2")
        for axes in ((1, 2, 3), (0, 2), (2, 3)):
            yield from _over_axes("layer_norm", x, *axes)
    for operator in ("layer_norm", "rms_norm"):
        yield from _over_axes(operator, "f32:7x70001", 1)
        yield from _over_axes(operator, "f32:5003x12", 0)
        yield from with_gradients(f"{operator} x=f32:37")
    for x, axis, each in (("f16:3x5x24", 2, "3x5x1"), ("f32:3x24x8", 1, "3x1x8"), ("f32:2x1x70001", 2, "2x1x1")):
        for is_centred in (True, False):
            yield f"axis_norm x={x} axis={axis} centred={is_centred}"
            yield f"axis_norm_backward dy={x} x={x} {f'mean=f32:{each}' * is_centred} inv_std=f32:{each} axis={axis}"
    for shape in ("5x7", "2x3x5x7x4", "0x3x4x5"):
        yield from _over_channels("batchnorm_training", f"f32:{shape}", _TRAINING)
    yield from _over_axes("layer_norm", "f32:0x3x4", 1, 2)
    for view, _, as_out in awkward_views():
        yield from _over_channels("batchnorm_training", str(view), as_out)
        yield from _over_axes("layer_norm", str(view), 3)


def _one_pass(scene: Scene) -> Any:
    """The textbook's variance, in float32, of data that lie further from 0."""
    x, (y, mean, _) = scene.inputs[0] + np.float32(300), scene.right()
    return [y, mean, 1 / np.sqrt((x * x).mean((0, 2, 3)) - x.mean((0, 2, 3)) ** 2 + 0.01)]


def _biased_running_variance(scene: Scene) -> Any:
    *others, running_var = scene.right()
    return [*others, running_var - 0.3 * (others[2] ** -2 - 0.01) / (scene.inputs[0][:, 0].size - 1)]


_SMALL = _over_channels("batchnorm_training", "f32:3x5x7x9")
FAULTS = (
    PlantedFault("the variance cancels", _SMALL[0], _one_pass, "inv_std["),
    PlantedFault(
        "a biased running variance",
        _over_channels("batchnorm_training", "f32:3x5x7x9", _TRAINING)[0],
        _biased_running_variance,
        "running_var[",
    ),
    PlantedFault("statistics taken for constants", _SMALL[1], lambda scene: scene.right(training=False), "ulps off"),
    PlantedFault(
        "other groups",
        _over_channels("group_norm", "f32:3x6x7x9", "groups=2")[1],
        lambda s: s.right(groups=3),
        "ulps off",
    ),
    PlantedFault("no epsilon", _over_axes("rms_norm", "f32:3x5x7", 2)[0], lambda scene: scene.right(eps=0), "ulps off"),
)
