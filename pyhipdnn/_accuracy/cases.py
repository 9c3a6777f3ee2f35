"""What an operator's `cases.py` is written with. That file has `quick()`, `full()` and `FAULTS`.

The first two give problems in the one-line form. `quick` needs few distinct kernels, since a first run compiles them
all. No two axes are equally long, lengths are odd or end in a tail, and no parameter has a value that hides a term.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pyhipdnn._accuracy.bounds import all_results
from pyhipdnn._accuracy.case import Case
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES, SHORT_NAMES, Tensor

DTYPES = tuple(SHORT_NAMES[dtype] for dtype in FLOAT_DTYPES)
LAYOUTS = ("first", "last")
FORMATS = tuple(itertools.product(DTYPES, LAYOUTS))
OTHER_RANKS = ("5x7", "3x5x37", "2x3x5x7x4", "0x3x4x5", "2x3x0")


def with_gradients(line: str) -> list[str]:
    return [line, *dict.fromkeys(map(str, Problem.parse(line).gradients().values()))]


class AwkwardView(NamedTuple):
    tensor: Tensor
    dense: Tensor
    as_out: str
    """The field that makes it the output, if it can be one."""


def awkward_views() -> Iterator[AwkwardView]:
    for dtype in ("f16", "f32"):
        dense = Tensor.parse(f"{dtype}:2x6x9x16")
        n, c, h, w = dense.strides
        views = (
            Tensor(dense.dtype, dense.shape, (4 * n, 4 * c, 2 * h, 2 * w)),  # sliced
            Tensor(dense.dtype, dense.shape, (n, -c, h, -w)),  # reversed
            Tensor(dense.dtype, dense.shape, dense.strides, dense.itemsize),  # off the vector boundary
            Tensor.dense(dense.dtype, dense.shape, (3, 1, 0, 2)),  # transposed
            Tensor(dense.dtype, dense.shape, (0, c, 0, w)),  # broadcast
            Tensor(dense.dtype, dense.shape, dense.strides, 1),  # with split elements
        )
        for view in views:
            yield AwkwardView(view, dense, "" if view.may_repeat_elements else f"out={view}")


class Scene:
    """What a fault has at hand: copies of the inputs on the host, and the real arrays."""

    def __init__(self, case: Case) -> None:
        self.case, self.runs = case, 0
        self.inputs = case.download_inputs()

    def right(self, **changes: Any) -> Any:
        """The reference's result. Several, the updated inputs last, come as a list."""
        problem = self.case.problem.replace(**changes)
        results = all_results(problem, dict(zip(problem.INPUTS, self.inputs, strict=True)))
        return results if len(results) > 1 else results[0]

    def with_element(self, position: int, change: Callable[[float], float]) -> Any:
        y = self.right()
        y.flat[position] = change(y.flat[position])
        return y


class PlantedFault(NamedTuple):
    """A wrong implementation that the harness must catch."""

    name: str
    problem: str
    compute: Callable[[Scene], Any]
    """Returns the values to write."""
    symptom: str
    """What the harness must say."""
    written: slice = slice(None)
