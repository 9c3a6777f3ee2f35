"""The built-in checks of pooling."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyhipdnn import reference
from pyhipdnn._accuracy.cases import FORMATS, LAYOUTS, PlantedFault, Scene, awkward_views, with_gradients
from pyhipdnn._core.problem import Problem

_SLIDING = (
    ("3x5x13x20", "window=3 stride=2 padding=1"),
    ("2x24x12x16", "window=2"),
    ("2x8x11x17", "window=3 stride=1 padding=1"),
)
_UNUSUAL = (
    ("2x6x13x17", "window=3 stride=2 ceil_mode=true"),
    ("2x6x7x9", "window=2 padding=1 ceil_mode=true"),
    ("2x6x13x16", "window=2,3 stride=3,1 padding=0:1,2:0"),
    ("2x6x13x17", "window=5,4 stride=1,3 padding=same"),
    ("2x6x13x17", "window=3,2 stride=2,1 dilation=2,3 padding=2,1"),
    ("3x4x37", "window=3 stride=2 padding=1"),
    ("2x3x5x8x11", "window=2,3,3 stride=1,2,3 padding=1,0,1"),
    ("2x13x17x6", "window=3 stride=2 channel_axis=3"),
    ("0x3x4x6", "window=2"),
)
# For each way in which groups share a plane: short, middling and long planes, and a few very long ones.
_GLOBAL = ("3x40x7x7", "2x24x8x16", "2x19x23x29", "1x3x191x213")


def _variants(line: str) -> Iterator[str]:
    yield from with_gradients(line)
    if line.startswith(("max", "adaptive_max")):
        yield from with_gradients(f"{line} return_indices=true")
    elif "padding" in line:
        yield from with_gradients(f"{line} count_include_pad=false")


_REDUCTIONS = [
    "max",
    "avg",
]


def quick() -> Iterator[str]:
    for name in _REDUCTIONS:
        yield from with_gradients(f"{name}_pool x=f32:3x5x13x20 window=3 stride=2 padding=1")
        yield from with_gradients(f"adaptive_{name}_pool x=f32:3x5x13x20 size=4,7")
        yield f"adaptive_{name}_pool x=f16:3x24x7x11:last size=1"


def full() -> Iterator[str]:
    for name in _REDUCTIONS:
        for dtype, layout in FORMATS:
            for shape, windows in _SLIDING if dtype in ("f16", "f32") else _SLIDING[:1]:
                yield from _variants(f"{name}_pool x={dtype}:{shape}:{layout} {windows}")
            for shape in _GLOBAL if dtype == "f16" else _GLOBAL[:1]:
                yield from _into_layout(f"adaptive_{name}_pool x={dtype}:{shape}:{layout} size=1")
        for layout in LAYOUTS:
            for shape, windows in _UNUSUAL:
                yield from _variants(f"{name}_pool x=f32:{shape}:{layout} {windows}")
            for _, windows in _SLIDING:  # odd rows, in planes that several blocks share
                yield from with_gradients(f"{name}_pool x=f16:2x3x91x93:{layout} {windows}")
            for shape in ("2x37x23x29", "2x37x35x31"):
                yield from _into_layout(f"adaptive_{name}_pool x=f16:{shape}:{layout} size=1")
            for shape, size in (("2x6x13x17", "5,23"), ("2x6x12x18", "6"), ("2x3x5x8x11", "2,1,4"), ("3x4x37", "1")):
                yield from _variants(f"adaptive_{name}_pool x=f32:{shape}:{layout} size={size}")
        for view, _, _ in awkward_views():
            yield from with_gradients(f"{name}_pool x={view} window=3 stride=2 padding=1")
    # These are large enough for a search in strips.
    for x in ("f16:48x72x55x56", "bf16:48x71x55x57:last", "f16:32x48x59x57:last", "f32:32x48x59x57"):
        yield f"max_pool_backward dy={x} x={x} window=3 stride=1 padding=1"
    for x in ("f16:48x72x51x53", "bf16:48x71x55x57:last", "f16:32x48x59x57:last"):
        yield with_gradients(f"max_pool x={x} window=3 stride=2 padding=1")[-1]
    for x in ("bf16:48x72x51x53", "f16:32x48x59x61"):  # planes that fit in local memory, and that do not
        yield with_gradients(f"max_pool x={x} window=3 stride=1")[-1]
    yield from _variants("max_pool x=f16:2x5x11x17:last window=3 stride=1 padding=1")  # its last tiles move back


def _into_layout(line: str) -> Iterator[str]:
    """A plane of one element has no layout for the gradient to follow, so it is given that of x."""
    x = Problem.parse(line).first
    return (f"{variant} out={x}" if "backward" in variant else variant for variant in _variants(line))


def _padding_as_zeros(scene: Scene) -> Any:
    return reference.max_pool(np.pad(scene.inputs[0], [(0, 0), (0, 0), (1, 1), (1, 1)]), 3, stride=2)


def _last_maximum(scene: Scene) -> Any:
    dy, x, _ = scene.inputs
    return np.flip(reference.max_pool_backward(np.flip(dy), np.flip(x), 2))


FAULTS = (
    PlantedFault("padding wins", "max_pool x=f32:3x5x13x20 window=3 stride=2 padding=1", _padding_as_zeros, "ulps off"),
    PlantedFault(
        "the last maximum wins", "max_pool_backward dy=f32:3x5x6x10 x=f32:3x5x12x20 window=2", _last_maximum, "ulps off"
    ),
    PlantedFault(
        "padding is counted",
        "avg_pool x=f32:3x5x13x20 window=3 padding=1 count_include_pad=false",
        lambda scene: scene.right(count_include_pad=True),
        "ulps off",
    ),
)
