"""The built-in checks of PReLU."""

from collections.abc import Iterator
from typing import Any

from pyhipdnn import reference
from pyhipdnn._accuracy.cases import FORMATS, OTHER_RANKS, PlantedFault, Scene, awkward_views, with_gradients


def quick() -> Iterator[str]:
    yield from with_gradients("prelu x=f32:3x5x12x20 weight=f32:5")


def full() -> Iterator[str]:
    for dtype, layout in FORMATS:
        yield from with_gradients(f"prelu x={dtype}:3x40x12x20:{layout} weight={dtype}:40")
    for shape in OTHER_RANKS:
        yield from with_gradients(f"prelu x=f32:{shape} weight=f32:{shape.split('x')[1]}")
    for shape in ("70001", "3x5x7:last"):
        yield from with_gradients(f"prelu x=f32:{shape} weight=f32:1")
    for view, _, as_out in awkward_views():
        yield from with_gradients(f"prelu x={view} weight={view.dtype}:6 {as_out}")


def _first_slope(scene: Scene) -> Any:
    return reference.prelu(scene.inputs[0], scene.inputs[1][:1])


FAULTS = (PlantedFault("one slope for all", "prelu x=f32:3x5x7 weight=f32:5", _first_slope, "ulps off"),)
