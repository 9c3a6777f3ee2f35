"""The library's batch norm, with whatever it lacks made up from further calls.

Each vendor's `step` runs on (x, y, weight, bias, mean, var). Without `eps` the last is inv_std.
"""

import contextlib
import functools
from collections.abc import Callable

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import MAX_BATCH, Packed, Vendor, around_axis
from pyhipdnn._engines.vendor.staging import Stage, staged
from pyhipdnn._ops.batchnorm.problem import Add, BatchNorm


def candidates(vendor: Vendor, problem: BatchNorm | Add) -> list[Candidate]:
    if isinstance(problem, Add):
        return _sums(vendor, problem)
    return in_some_layout(problem.x, problem.channel_axis, functools.partial(_in_layout, vendor, problem))


def in_some_layout(x: Tensor, axis: int, offers: Callable[[Tensor], list[Candidate]]) -> list[Candidate]:
    """What `offers` has for the layout of x, or else with the channels outermost."""
    try:
        return offers(x.like())
    except Declined:
        return offers(Tensor.dense(x.dtype, x.shape, (axis, *(other for other in x.order if other != axis))))


def as_images(vendor: Vendor, dense: Tensor, axis: int) -> Packed:
    outer, channels, inner = around_axis(dense, axis)
    if inner == 1:
        return Packed(dense.dtype, (1, channels, outer, 1), last=outer > 1 and channels > 1)
    if outer > MAX_BATCH:
        raise vendor.refuse(f"batch norm on more than {MAX_BATCH} images")
    return Packed(dense.dtype, (outer, channels, inner, 1))


def _in_layout(vendor: Vendor, problem: BatchNorm, wanted: Tensor) -> list[Candidate]:
    found = staged(vendor, problem, functools.partial(_build, problem, wanted, fused=False))
    if problem.activation and not problem.residual:
        with contextlib.suppress(Declined):
            found += staged(vendor, problem, functools.partial(_build, problem, wanted, fused=True))
    return found


def _build(problem: BatchNorm, wanted: Tensor, stage: Stage, *, fused: bool) -> Candidate:
    vendor, packed = stage.vendor, as_images(stage.vendor, wanted, problem.channel_axis)
    channels = packed.shape[1]
    batch_norm = functools.partial(problem.part(vendor.name).step, vendor)
    vector, activation = Tensor.dense(wanted.compute_dtype, (1, channels)), problem.activation if fused else None
    read = functools.partial(stage.parameter, vector)  # without statistics, MIOpen would silently take the batch's
    weight, spread = read("weight", 1), read("var" if problem.var else "inv_std")
    try:
        step = batch_norm(packed, problem.eps if problem.var else None, activation)
    except Declined:
        if problem.var:
            raise
        # Without a call for inv_std it joins the weight, through a batch norm of mean 0 and variance 1.
        step = batch_norm(packed, 0.0, activation)
        zeros, ones, product = stage.filled(vector, 0), stage.filled(vector, 1), stage.temporary(vector)
        multiply = batch_norm(Packed(vector.dtype, (1, channels, 1, 1)), 0.0, None)
        stage.add(multiply, weight, product, spread, zeros, zeros, ones)
        weight, spread = product, ones
    # The output may be the residual itself, which is still to be read.
    result = stage.temporary(wanted) if problem.residual else stage.output(wanted)
    stage.add(step, stage.input("x", wanted), result, weight, read("bias"), read("mean"), spread)
    stage.epilogue(result, None if fused else problem.activation, has_bias=False)
    rounds_twice = wanted.itemsize == 2 and not fused and (problem.residual or problem.activation)
    departures = ("it rounds before the residual and the activation",) if rounds_twice else ()
    return stage.finish("spatial-fused" if fused else "spatial", departures)


def _sums(vendor: Vendor, problem: Add) -> list[Candidate]:
    """A graph's add node, for a process without handwritten kernels."""
    stage = Stage(vendor, problem, alone=True)
    stage.copy(stage.operands["x"], result := stage.temporary(problem.out.like()))
    stage.epilogue(result, problem.activation, has_bias=bool(problem.bias))
    return [stage.finish("sum", ("it rounds after each term",))]
