"""The built-in checks of resizing."""

import itertools
from collections.abc import Iterator

from pyhipdnn._accuracy.cases import FORMATS, LAYOUTS, PlantedFault, awkward_views, with_gradients

_MODES = ("linear", "nearest")
_COORDINATES = ("half_pixel", "align_corners", "asymmetric")
# Up and down, by whole and odd factors, from one element and to one.
_SIZES = (("2x11x5x6", "10,18"), ("2x11x13x17", "5,23"), ("2x3x1x9", "40,1"), ("3x4x37", "74"), ("2x3x5x8x3", "7,4,9"))


def quick() -> Iterator[str]:
    yield from with_gradients("resize x=f32:3x5x7x9 size=14,13")


def full() -> Iterator[str]:
    for (dtype, layout), mode in itertools.product(FORMATS, _MODES):
        yield from with_gradients(f"resize x={dtype}:3x24x7x9:{layout} size=14,13 mode={mode}")
    for (shape, size), layout, mode, coordinates in itertools.product(_SIZES, LAYOUTS, _MODES, _COORDINATES):
        yield from with_gradients(f"resize x=f32:{shape}:{layout} size={size} mode={mode} coordinates={coordinates}")
    yield from with_gradients("resize x=f32:2x5x7x3 size=9,8 channel_axis=3")
    for dtype, strides in (("f16", "2880,2,288,24"), ("f32", "5760,4,576,48")):  # 8 of a concatenation's 12 channels
        yield f"resize x={dtype}:2x8x5x6:last size=10,12 out={dtype}:2x8x10x12:{strides}"
    for view, _, _ in awkward_views():
        yield from with_gradients(f"resize x={view} size=13,7")


FAULTS = (
    PlantedFault(
        "other coordinates",
        "resize x=f32:3x5x7x9 size=14,13",
        lambda scene: scene.right(coordinates="asymmetric"),
        "ulps off",
    ),
)
