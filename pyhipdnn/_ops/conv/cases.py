"""The built-in checks of convolution."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyhipdnn import reference
from pyhipdnn._accuracy.cases import FORMATS, LAYOUTS, PlantedFault, Scene, awkward_views, with_gradients
from pyhipdnn._core.problem import Problem
from pyhipdnn._ops.conv.problem import PADDING_MODES


def _convolutions(x: str, w: str, geometry: str) -> list[str]:
    return with_gradients(f"conv x={x} w={w} {geometry}")


def _fused_conv(x: str, w: str, geometry: str, activation: str = "relu") -> str:
    out = Problem.parse(f"conv x={x} w={w} {geometry}").out
    return f"conv x={x} w={w} bias={out.dtype}:{out.shape[1]} residual={out} activation={activation} {geometry}"


def quick() -> Iterator[str]:
    yield from _convolutions("f32:2x6x13x17", "f32:10x3x3x5", "stride=2,1 padding=1,2 groups=2")
    yield _fused_conv("f32:2x6x13x17", "f32:10x6x3x3", "padding=1")
    yield "conv x=f32:2x6x13x20 w=f32:6x1x3x3 padding=1 groups=6"
    yield "conv_transpose x=f32:2x6x7x9 w=f32:6x5x3x4 bias=f32:5 stride=2 padding=1 output_padding=1,0"
    yield "conv x=f16:2x8x13x17:last w=f16:16x8x3x3:last padding=1"
    yield "conv x=bf16:2x8x13x17 w=bf16:16x8x1x1"
    yield "conv x=f64:2x6x13x17 w=f64:10x6x3x3"


def full() -> Iterator[str]:
    for dtype, layout in FORMATS:
        x, w, planes, taps = (
            f"{dtype}:{shape}:{layout}" for shape in ("3x16x13x17", "24x16x3x3", "2x16x13x24", "16x1x3x3")
        )
        yield from _convolutions(x, w, "padding=1")
        yield from _convolutions(planes, taps, "padding=1 groups=16")
        yield from _convolutions(x, f"{dtype}:24x16x1x1", "")
        yield _fused_conv(x, w, "padding=1")
    yield from _geometries()
    yield from _few_channels()
    yield from _forms()
    yield from _many_channels()
    for view, _, _ in awkward_views():
        yield from _convolutions(str(view), f"{view.dtype}:4x6x3x3", "padding=1")


def _geometries() -> Iterator[str]:
    for x, w, geometry in (
        ("3x4x37", "6x4x5", "stride=3 padding=2"),
        ("2x3x5x8x11", "4x3x2x3x5", "stride=1,2,1 padding=1,0,2"),
        ("2x6x13x17", "9x2x3x2", "dilation=2,3 padding=0:1,3:2 groups=3"),
        ("3x40x7x9", "24x40x1x1", "stride=2"),
        ("2x3x23x29", "8x3x7x7", "stride=2 padding=3 deterministic=true workspace_limit=1048576"),
        ("2x32x9x14", "40x32x5x5", "padding=2 allow_tf32=true"),
        ("2x8x15x22", "8x1x5x5", "stride=2 padding=2 groups=8"),
        ("2x8x15x22", "16x1x7x7", "padding=3 groups=8"),
        ("0x3x4x6", "5x3x3x3", ""),
        ("5x48x41x57", "64x48x3x3", "padding=1"),  # large enough to be sampled
    ):
        yield from _convolutions(f"f32:{x}", f"f32:{w}", geometry)
    yield _fused_conv("f16:2x16x13x24:last", "f16:16x1x5x5:last", "stride=2 padding=2 groups=16", "clamp,upper:1.5")
    yield _fused_conv("f32:2x6x13x17", "f32:10x6x3x3", "padding=same stride=2", "silu")
    yield "conv_transpose x=f16:2x8x7x9:last w=f16:8x3x3x4:last bias=f32:6 stride=3,2 dilation=1,2 groups=2"


def _many_channels() -> Iterator[str]:
    for x, w, geometry in (
        ("2x260x5x7", "70x260x1x1", "stride=2"),
        ("2x24x5x7", "18x8x3x2", "padding=2:0,1:3 dilation=2,1 groups=3"),
        ("1x5x4x5x6", "40x5x2x3x3", "padding=1 stride=1,2,1"),
        ("3x6x11", "33x6x1", "padding=2"),
    ):
        yield _fused_conv(f"f32:{x}:last", f"f32:{w}", geometry)


def _few_channels() -> Iterator[str]:
    for layout in LAYOUTS:
        for x, w, geometry in (
            ("2x16x14x14", "16x1x5x5", "padding=2 groups=16"),
            ("2x16x15x24", "16x1x3x3", "stride=2 padding=0:1,0:1 groups=16"),
            ("2x8x17x19", "8x1x3x3", "dilation=6,2 padding=same groups=8"),
            ("2x8x5x7x8", "16x1x3x2x3", "stride=2,1,1 padding=1 groups=8"),
            ("1x8x12x40", "8x1x31x31", "padding=same groups=8"),
            ("2x8x200", "8x1x45", "padding=50 groups=8"),
            ("2x3x19x24", "16x3x3x3", "stride=2 padding=1"),
            ("24x16x56x56", "16x1x7x7", "padding=3 groups=16"),  # several parts of a weight gradient
        ):
            yield from _convolutions(f"f16:{x}:{layout}", f"f16:{w}", geometry)
        for strides in ("0,0,12,4", "12,0,4,0"):  # one filter for all channels, and one tap for a whole row
            forward = f"conv x=f32:2x32x9x14:{layout} w=f32:32x1x3x3:{strides} padding=1 groups=32"
            yield from with_gradients(forward)[:2]
        yield f"conv x=f32:1x8x12x40:{layout} w=f32:8x1x37x37 padding=same groups=8"
        # Its weight gradient can unfold rows, and its matrix of windows takes several images at once.
        yield from _convolutions(f"f16:9x3x59x61:{layout}", "f16:8x3x7x7", "stride=2 padding=3:2,2:3")


def _forms() -> Iterator[str]:
    for mode in PADDING_MODES[1:]:
        yield from _convolutions("f32:2x6x7x9", "f32:5x6x3x4", f"padding=2:6,3:0 padding_mode={mode}")
    yield from _convolutions("f16:13x17x3", "f16:3x1x5x5", "groups=3 channel_axis=-1 padding=full padding_mode=reflect")
    yield from _convolutions("f32:5x41x57x48", "f32:64x48x3x3", "channel_axis=3 padding=1 padding_mode=symmetric")
    yield from _convolutions("f32:4x16x33x37", "f32:8x16x3x3", "stride=2 padding=1 workspace_limit=1300000")
    for w, groups, channels in (("8x5x2x3", 1, 5), ("8x1x2x3", 8, 8)):
        fused = f"bias=f32:{channels} residual=f32:2x{channels}x9x13 activation=relu"
        yield f"conv_transpose x=f32:2x8x4x5 w=f32:{w} {fused} dilation=3 output_padding=2 groups={groups}"


def _sum_in_float16(scene: Scene) -> Any:
    x, w = scene.inputs[:2]
    total = np.zeros(scene.case.problem.out.shape, np.float16)
    for c in range(x.shape[1]):
        total += reference.conv(x[:, c : c + 1], w[:, c : c + 1]).astype(np.float16)
    return total


def _repeat_the_border(scene: Scene) -> Any:
    x, w = scene.inputs[:2]
    return reference.conv(np.pad(np.pad(x, [(0, 0)] * 3 + [(0, 1)], "edge"), [(0, 0), (0, 0), (1, 1), (1, 0)]), w)


_CONV = "conv x=f16:2x32x5x7 w=f16:3x32x3x3"
_SAMPLED_CONV = "conv x=f32:3x16x47x53 w=f32:24x16x3x3 padding=1"
FAULTS = (
    PlantedFault("float16 accumulation", _CONV, _sum_in_float16, "ulps off"),
    PlantedFault("wrong border, sampled", _SAMPLED_CONV, _repeat_the_border, "ulps off"),
    PlantedFault(
        "one NaN, sampled", _SAMPLED_CONV, lambda scene: scene.with_element(12345, lambda y: np.nan), "[0, 4, 44, 49]"
    ),
)
