"""The library's training batch norm and its gradient, which both libraries call alike. They lack the other norms.

Each vendor's `departures` says what it gets wrong, or raises Declined.
"""

import functools

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Packed, Vendor, blend
from pyhipdnn._engines.vendor.staging import Stage, staged
from pyhipdnn._ops.batchnorm.vendor import as_images, in_some_layout
from pyhipdnn._ops.norm.problem import BatchNormBackward, BatchNormTraining, Norm

_SPATIAL = 1


def candidates(vendor: Vendor, problem: Norm) -> list[Candidate]:
    if not isinstance(problem, BatchNormTraining | BatchNormBackward):
        raise vendor.refuse(f"{problem.operator} that we call")
    if isinstance(problem, BatchNormBackward) and (problem.activation or problem.residual or not problem.training):
        raise vendor.refuse("gradient of batch norm with constant statistics, a residual or an activation")
    if problem.values_in_statistic == 1:
        raise vendor.refuse("batch norm over one value")
    for name, tensor in problem.updated.items():
        if tensor != tensor.like(dtype=problem.x.compute_dtype):
            raise vendor.refuse(f"{name} but a dense one of {problem.x.compute_dtype}")

    def offers(wanted: Tensor) -> list[Candidate]:
        return staged(vendor, problem, functools.partial(_build, problem, wanted))

    return in_some_layout(problem.x, problem.channel_axis, offers)


def _build(problem: BatchNormTraining | BatchNormBackward, wanted: Tensor, stage: Stage) -> Candidate:
    vendor, packed = stage.vendor, as_images(stage.vendor, wanted, problem.channel_axis)
    departures = problem.part(vendor.name).departures(vendor, packed, is_backward=problem.is_backward)
    vector, data = Tensor.dense(wanted.compute_dtype, problem.parameter_shape), vendor.tensor(packed)
    each = vendor.tensor(Packed(vector.dtype, (1, vector.size, 1, 1), packed.last))
    small = {name: stage.output(vector, name) for name in problem.OUTPUTS[1:3]}
    head = (_SPATIAL, *blend(packed.dtype) * (1 + problem.is_backward), data, Address(0), data, Address(1))
    x, weight = stage.input("x", wanted), stage.parameter(vector, "weight", 1)
    # The output may be the residual itself, which is still to be read.
    result = stage.temporary(wanted) if problem.residual else stage.output(wanted)
    if isinstance(problem, BatchNormBackward):
        tail = (data, Address(2), each, *map(Address, (3, 4, 5)), 1e-5, Address(6), Address(7))
        step = vendor.call(vendor.api.BatchNormalizationBackward, *head, *tail, nbytes=6 * packed.nbytes)
        statistics = (stage.parameter(vector, name) for name in ("mean", "inv_std"))
        stage.add(step, x, stage.input("dy", wanted), result, weight, *small.values(), *statistics)
        stage.deliver(result)
    else:
        tail = (
            each,
            Address(2),
            Address(3),
            problem.momentum,
            Address(4),
            Address(5),
            problem.eps,
            *map(Address, (6, 7)),
        )
        step = vendor.call(vendor.api.BatchNormalizationForwardTraining, *head, *tail, nbytes=4 * packed.nbytes)
        running = map(stage.operands.get, problem.UPDATED)
        stage.add(step, x, result, weight, stage.parameter(vector, "bias"), *running, *small.values())
        stage.epilogue(result, problem.activation, has_bias=False)
        if wanted.itemsize == 2 and (problem.residual or problem.activation):
            departures += ("it rounds before the residual and the activation",)
    for name, placed in small.items():
        stage.deliver(placed, name)
    return stage.finish("spatial", departures)
