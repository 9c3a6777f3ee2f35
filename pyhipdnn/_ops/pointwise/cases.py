"""The built-in checks of pointwise programs."""

from collections.abc import Iterator

from pyhipdnn._accuracy.cases import DTYPES, PlantedFault, awkward_views
from pyhipdnn._ops.pointwise.problem import ARITIES


def quick() -> Iterator[str]:
    yield "pointwise a=f32:999 b=f32:999 steps=div:a:b"


def full() -> Iterator[str]:
    for name, count in ARITIES.items():
        for x in ("f32:65536", "f64:65536") if count == 1 else ("f32:999",):
            yield f"pointwise {' '.join(f'{n}={x}' for n in 'abc'[:count])} steps={name}:{':'.join('abc'[:count])}"
    for dtype in DTYPES:
        yield f"pointwise a={dtype}:3x5x24 b=f32:3x5x24:0,4,0 c=f16:3x5x24:0,0,2 steps=sub:a:b,mul:t0:c,add:t1:0.3"
    for view, dense, as_out in awkward_views():
        yield f"pointwise a={view} b={dense} steps=mul:a:b {as_out}"


FAULTS = (
    PlantedFault(
        "the square of the sum",
        "pointwise a=f32:99 b=f32:99 steps=add_square:a:b",
        lambda scene: scene.right(steps=[("add", "a", "b"), ("mul", "t0", "t0")]),
        "ulps off",
    ),
)
