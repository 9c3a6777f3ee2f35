"""The built-in checks of LRN."""

import itertools
from collections.abc import Iterator

from pyhipdnn._accuracy.cases import (
    FORMATS,
    LAYOUTS,
    OTHER_RANKS,
    PlantedFault,
    awkward_views,
    with_gradients,
)

_WINDOW = "alpha=1.5 beta=0.75 k=2"


def _lrn(x: str, options: str) -> list[str]:
    return with_gradients(f"lrn x={x} {options}")


def quick() -> Iterator[str]:
    yield from _lrn("f32:3x19x12x20", f"size=5 {_WINDOW}")
    yield f"lrn x=f16:3x24x7x11:last size=5 {_WINDOW}"
    yield from _lrn("f32:2x3x13x20", f"size=3 {_WINDOW} mode=within")


def full() -> Iterator[str]:
    for dtype, layout in FORMATS:
        for shape in ("3x40x12x20", "2x19x7x11"):  # whole vectors, then none
            yield from _lrn(f"{dtype}:{shape}:{layout}", f"size=5 {_WINDOW}")
        yield from _lrn(f"{dtype}:3x40x12x20:{layout}", f"size=5 {_WINDOW} return_scale=true")
        yield from _lrn(f"{dtype}:2x8x13x24:{layout}", f"size=3 {_WINDOW} mode=within")
        for size in (3, 5):  # odd rows, in planes that whole waves fit into
            yield from _lrn(f"{dtype}:1x34x37x39:{layout}", f"size={size} {_WINDOW} mode=within")
    for layout in LAYOUTS:
        for shape in ("3x70x7x7", "3x22x13x13"):  # planes that get a kernel for their size
            yield f"lrn x=f16:{shape}:{layout} size=5 {_WINDOW} mode=within"
        yield _lrn(f"bf16:48x96x55x57:{layout}", f"size=5 {_WINDOW} mode=within")[-1]  # enough for long strips
    yield _lrn("f16:40x96x55x57", f"size=3 {_WINDOW} mode=within")[-1]  # narrow strips in words
    # Odd planes that go in pairs.
    for x, size in (("f16:3x36x17x19", 9), ("bf16:2x16x13x21", 4), ("f16:2x35x17x19", 7)):
        yield f"lrn x={x} size={size} {_WINDOW}"
    yield from _windows()
    for view, _, as_out in awkward_views():
        yield f"lrn x={view} size=5 {_WINDOW} {as_out}"
        yield f"lrn_backward dy={view} x={view} size=5 {_WINDOW} {as_out}"
    for shape in OTHER_RANKS:
        yield from _lrn(f"f32:{shape}", f"size=5 {_WINDOW}")


def _windows() -> Iterator[str]:
    for size, layout in itertools.product((1, 2, 3, 4, 7, 9, 12, 61), LAYOUTS):
        yield from _lrn(f"f32:2x24x7x12:{layout}", f"size={size} {_WINDOW}")
    for size in (2, 5, 12):
        yield from _lrn("f32:2x3x11x20", f"size={size} {_WINDOW} mode=within")
    yield from _lrn("f32:2x3x11x20", f"size=3 {_WINDOW} mode=within return_scale=true")
    yield from _lrn("f32:2x3x11x20", "size=5 alpha=1e6 beta=1 k=1e30 mode=within")  # the gradient's sums underflow
    for options in (
        f"size=4 {_WINDOW} convention=torch",
        f"size=5 {_WINDOW} convention=tensorflow channel_axis=3",
        "size=5",
        "size=5 alpha=0.7 beta=1.3 k=0.5",
        "size=5 alpha=0.7 beta=0.5",
        "size=5 alpha=-0.25 beta=0.6 k=3",
    ):
        yield from _lrn("f32:2x24x7x12", options)


_LRN = "lrn x=f32:3x7x5x9 size=4"  # with the default alpha, which hides faults on unit data
FAULTS = (
    PlantedFault("identity", _LRN, lambda scene: scene.inputs[0], "ulps off"),
    PlantedFault("shifted window", _LRN, lambda scene: scene.right(convention="torch"), "ulps off"),
    PlantedFault("wrong divisor", _LRN, lambda scene: scene.right(alpha=1e-4 * 4 / 5), "ulps off"),
)
