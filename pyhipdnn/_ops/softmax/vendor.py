"""The library's softmax over channels, which any one axis of a dense array can be taken for.

Each vendor's `step` takes the arguments that both libraries have, and adds its own.
"""

import functools

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Packed, Vendor, around_axis, blend
from pyhipdnn._engines.vendor.staging import Stage, staged
from pyhipdnn._ops.softmax.problem import SoftmaxProblem


def candidates(vendor: Vendor, problem: SoftmaxProblem) -> list[Candidate]:
    return staged(vendor, problem, functools.partial(_build, problem))


def _build(problem: SoftmaxProblem, stage: Stage) -> Candidate:
    vendor, wanted = stage.vendor, problem.first.like()
    packed = Packed(wanted.dtype, (*around_axis(wanted, problem.axis), 1))
    data, (one, zero), count = vendor.tensor(packed), blend(packed.dtype), len(problem.INPUTS)
    read = (argument for position in range(count) for argument in (data, Address(position)))
    step = problem.part(vendor.name).step(vendor, problem, packed, (one, *read, zero, data, Address(count)))
    stage.add(step, *(stage.input(name, wanted) for name in reversed(problem.INPUTS)), result := stage.output(wanted))
    stage.deliver(result)
    return stage.finish("channels")
