"""The built-in checks of softmax."""

from collections.abc import Iterator

from pyhipdnn._accuracy.cases import FORMATS, PlantedFault, awkward_views, with_gradients

_OPERATORS = ("softmax", "log_softmax")
# Short, odd and long lines, in both directions of memory.
_LINES = ("37", "70x3", "5x1000", "3x70001", "3x19x23 axis=1", "5003x12 axis=0", "0x5", "5x0", "4x1")


def quick() -> Iterator[str]:
    for operator in _OPERATORS:
        yield from with_gradients(f"{operator} x=f32:3x5x12x20")


def full() -> Iterator[str]:
    for operator in _OPERATORS:
        for dtype, layout in FORMATS:
            yield from with_gradients(f"{operator} x={dtype}:3x40x12x20:{layout} axis=1")
        for lines in _LINES:
            yield from with_gradients(f"{operator} x=f32:{lines}")
    for view, _, as_out in awkward_views():
        yield from with_gradients(f"softmax x={view} {as_out}")


FAULTS = (PlantedFault("another axis", "softmax x=f32:3x5x7", lambda scene: scene.right(axis=1), "ulps off"),)
