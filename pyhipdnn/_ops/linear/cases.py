"""The built-in checks of products."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyhipdnn._accuracy.cases import DTYPES, PlantedFault, Scene, awkward_views, with_gradients


def quick() -> Iterator[str]:
    yield from with_gradients("linear x=f32:3x5x37 w=f32:11x37 bias=f32:11")
    yield "matmul a=f64:2x7x19 b=f64:2x19x5"


def full() -> Iterator[str]:
    for dtype in DTYPES:
        yield from with_gradients(f"linear x={dtype}:70x200 w={dtype}:24x200")
        yield f"linear x={dtype}:3x9x40 w={dtype}:24x40 bias={dtype}:24 residual={dtype}:3x9x24 activation=gelu"
        yield f"linear x={dtype}:72x40 w={dtype}:24x40 bias={dtype}:24"
        yield f"linear x={dtype}:3x9x40 w={dtype}:24x40 bias={dtype}:24 residual={dtype}:3x9x24"
        yield f"linear x={dtype}:1x2048 w={dtype}:30x2048 bias=f32:30 activation=silu"
        yield f"matmul a={dtype}:2x3x7x19 b={dtype}:2x3x19x5"
    for operands in (
        "x=f32:37 w=f32:5x37",
        "x=f32:9x1 w=f32:1x1",
        "x=f32:7x19:4,28 w=f32:5x19:4,20",  # both stored by columns
        "x=f32:0x19 w=f32:5x19",
        "x=f32:7x0 w=f32:5x0 bias=f32:5",
        "x=f16:3x40001 w=f16:5x40001",
        "x=f32:40001x3 w=f32:5x3",
        "x=f32:300x520 w=f32:260x520 allow_tf32=true",
    ):
        yield from with_gradients(f"linear {operands}")
    yield "matmul a=f16:4x7x19:0,2,14 b=f16:4x19x5 out=f32:4x7x5:140,4,28"
    for view, _, _ in awkward_views():
        yield from with_gradients(f"linear x={view} w={view.dtype}:7x16")


def _sum_in_float16(scene: Scene) -> Any:
    x, w = scene.inputs[:2]
    return np.add.accumulate(x[:, None] * w, axis=-1, dtype=np.float16)[..., -1]


def _last_row_left_out(scene: Scene) -> Any:
    dx, dw, dbias = scene.right()
    return [dx, dw - np.outer(scene.inputs[0][-1], scene.inputs[1][-1]), dbias]


FAULTS = (
    PlantedFault("a product summed in float16", "linear x=f16:5x300 w=f16:7x300", _sum_in_float16, "ulps off"),
    PlantedFault("a row left out", "linear_backward dy=f32:9x5 x=f32:9x7 w=f32:5x7", _last_row_left_out, "dw["),
)
