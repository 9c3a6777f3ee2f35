"""Products by convolution's kernels, and by a plain one that stands in where BLAS is missing."""

import dataclasses
import functools
import math

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import ENGINE, Work, offer
from pyhipdnn._ops.conv import dense, dots
from pyhipdnn._ops.conv.problem import Conv
from pyhipdnn._ops.linear.problem import Linear, Multiplication
from pyhipdnn._ops.linear.steps import Multiplier, composed
from pyhipdnn.kernels.lang.launch import Divisor, Launch

_SIDE = 4


def specialised(problem: Multiplication, device: Device) -> list[Candidate]:
    direct = composed(problem, Multiplier(ENGINE, "direct", functools.partial(_direct, device=device)), device)
    layer, kernel = _as_convolution(problem), dots if device.traits.is_gpu else dense
    return [*(kernel.candidates(layer, device) if layer else ()), direct]


def _as_convolution(problem: Multiplication) -> Conv | None:
    """With the rows as the pixels of one image, and the same operands."""
    if not isinstance(problem, Linear) or not problem.x.size:
        return None
    if problem.bias and problem.bias.dtype not in (problem.x.dtype, problem.x.compute_dtype):
        return None
    images = {}
    for name in ("x", "residual", "out"):
        if tensor := getattr(problem, name):
            if not (rows := tensor.merged(tensor.rank - 1)):
                return None
            images[name] = rows.arranged((None, 1, 0))
    return Conv(**images, w=problem.w.arranged((0, 1, None)), bias=problem.bias, activation=problem.activation)


def _direct(a: Tensor, b: Tensor, c: Tensor, device: Device) -> Candidate:
    (count, rows, columns), terms = c.shape, a.shape[2]
    counts, views = (-(-rows // _SIDE), -(-columns // _SIDE)), tuple(arguments.offsets(t, 3) for t in (a, b, c))
    launch = Launch(
        "matmul.direct",
        (_SIDE,),
        tuple(arguments.memory(tensor, a) for tensor in (a, b, c)),
        (tuple(map(Divisor, counts)), (rows, columns, terms), views),
        count * math.prod(counts),
        largest_index=_SIDE * max(abs(step) for view in views for step in view),
    )
    work = Work(a.nbytes + b.nbytes + c.nbytes, a.itemsize, terms * _SIDE**2, 200 + terms * 20 * _SIDE, 64)
    return dataclasses.replace(offer("direct", launch, work, device), last_resort=terms > 0)
