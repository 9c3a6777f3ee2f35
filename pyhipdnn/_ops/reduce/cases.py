"""The built-in checks of reductions."""

from collections.abc import Iterator

from pyhipdnn._accuracy.cases import DTYPES, PlantedFault
from pyhipdnn._ops.reduce.problem import MODES


def quick() -> Iterator[str]:
    yield "reduce x=f32:15x11 axis=0 mode=add"


def full() -> Iterator[str]:
    for mode in MODES:
        for axes in ("1", "2"):
            yield f"reduce x=f32:3x37x20 axis={axes} mode={mode}"
    for dtype in DTYPES:
        yield f"reduce x={dtype}:8x5x33x35 axis=0,2,3 mode=avg"
    for lines in ("3x70001 axis=1", "5x6x7x3 axis=0,2", "5x6 axis=0,1", "0x5 axis=0", "4x1x5 axis=1"):
        yield f"reduce x=f32:{lines} mode=add"


FAULTS = (PlantedFault("a sum for a mean", "reduce x=f32:5x7 axis=1 mode=avg", lambda s: s.right(mode="add"), "ulps"),)
