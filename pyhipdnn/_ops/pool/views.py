"""How pooling's kernels see its operands."""

import math

from pyhipdnn._core.tensor import INDEX_DTYPE, Tensor
from pyhipdnn._engines import arguments
from pyhipdnn._ops.pool.problem import Pooling
from pyhipdnn._ops.pool.windows import Windows
from pyhipdnn.kernels.lang.launch import Memory

_ANY_INDICES = Tensor.dense(INDEX_DTYPE, ())


def touched(problem: Pooling) -> dict[str, Tensor]:
    """The operands that a kernel reads or writes. With indices, a gradient does not read x."""
    named = {name: t for name, t in zip(problem.INPUTS + problem.OUTPUTS, problem.operands, strict=True) if t}
    if problem.is_backward and "indices" in named:
        del named["x"]
    return named


def widest_chunk(problem: Pooling, *extents: int) -> int:
    return arguments.widest_chunk(problem.first, touched(problem).values(), *extents)


def pointers(problem: Pooling) -> tuple[Memory, ...]:
    names, tensors = problem.INPUTS + problem.OUTPUTS, touched(problem)
    return tuple(
        arguments.memory(tensors.get(n), _ANY_INDICES if n in problem.INDICES else problem.first) for n in names
    )


def counted_range(problem: Pooling, windows: Windows) -> tuple[int, int]:
    """The positions whose taps an average counts."""
    if getattr(problem, "count_include_pad", True):
        return -windows.before, windows.extent + windows.after
    return 0, windows.extent


def plane_size(problem: Pooling) -> int:
    return math.prod([windows.extent for windows in problem.windows])
