"""The cost model's features that most operators have in common. Stored tables hold them, so they must not change."""

import math

from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import Tensor


def layout_of(x: Tensor, channel_axis: int) -> str:
    return "strided" if not x.is_dense() else "last" if x.order[-1:] == (channel_axis,) else "first"


def streaming_features(problem: Problem, variant: str, channel_axis: int = 1, window: int = 1) -> Features:
    """For an operator whose time depends on its bytes, and on whether its runs of elements fill whole vectors."""
    x = problem.first
    layout = layout_of(x, channel_axis)
    run = math.prod(x.shape[2:]) if layout == "first" else x.shape[channel_axis] if x.rank > channel_axis else 1
    tags = (f"{8 * x.itemsize}-bit", layout, "even" if run * x.itemsize % 16 == 0 else "odd", variant)
    return Features(tags, (problem.nbytes or 1, run or 1, window))
