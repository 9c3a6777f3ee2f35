"""The plain kernel for products. It is several times slower than BLAS, and stands in where that is missing."""

import dataclasses
import functools
import math

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.offers import ENGINE, Work, offer
from pyhipdnn._ops.linear.problem import Multiplication
from pyhipdnn._ops.linear.steps import Multiplier, composed
from pyhipdnn.kernels.lang.launch import Divisor, Launch

_SIDE = 4


def specialised(problem: Multiplication, device: Device) -> list[Candidate]:
    return [composed(problem, Multiplier(ENGINE, "direct", functools.partial(_direct, device=device)), device)]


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
