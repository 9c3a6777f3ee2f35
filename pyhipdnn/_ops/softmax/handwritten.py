"""Candidates for softmax. Views that the kernels cannot take go through dense copies."""

from collections.abc import Sequence

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Slot, operand_slots
from pyhipdnn._engines.lines import Lines
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._engines.partials import totals
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._engines.sweep_tiles import Sweeper
from pyhipdnn._engines.sweeps import Sweep, Traffic, lookup
from pyhipdnn._ops.softmax.problem import SoftmaxProblem
from pyhipdnn.kernels.lang.launch import Memory


def specialised(problem: SoftmaxProblem, device: Device) -> list[Candidate]:
    return on_dense_operands(problem, dict.fromkeys((*problem.INPUTS, "out"), problem.first.order), _dense, device)


def _dense(problem: SoftmaxProblem, device: Device) -> list[Candidate]:
    lines, found = Lines.along(problem.first, [problem.axis]), []
    sweeper = Sweeper(lines, problem.operands, device.traits, problem.is_backward)
    if whole := sweeper.whole():
        _add(chain := Chain(), problem, whole, "whole", [None] * (2 - problem.is_backward), device)
        found.append(chain.finish(ENGINE, whole.name))
    if not whole or (not whole.course.is_held and sweeper.summing().parts > 1):
        found.append(_in_parts(problem, sweeper, device))
    return found


def _in_parts(problem: SoftmaxProblem, sweeper: Sweeper, device: Device) -> Candidate:
    """The forward pass keeps maxima and sums, and the gradient only sums."""
    chain, sweep, dtype = Chain(), sweeper.summing(), problem.first.compute_dtype
    each, kinds = Tensor.dense(dtype, [sweep.lines.number]), range(2 - problem.is_backward)
    partials, results = ([chain.temporary(tensor) for _ in kinds] for tensor in (sweep.partials(dtype), each))
    _add(chain, problem, sweep, "sums", partials, device)
    if problem.is_backward:
        chain.add(totals(sweep.sets(), dtype, (each, None), device), *partials, None, None, *results, None)
    else:
        chain.add(sweep.sets().launch("softmax.combine", (), [Memory(dtype)] * 4, (), device), *partials, *results)
    _add(chain, problem, sweeper.writing(), "write", results, device)
    return chain.finish(ENGINE, f"{sweep.name}-parts")


def _add(
    chain: Chain, problem: SoftmaxProblem, sweep: Sweep, stage: str, between: Sequence[Slot | None], device: Device
) -> None:
    x, (*inputs, out) = problem.first, operand_slots(problem).values()
    pointers = [*[Memory(x.dtype)] * len(inputs), *[Memory(x.compute_dtype)] * len(between), Memory(x.dtype)]
    traffic = Traffic(len(inputs) + (stage != "sums"), 16 if stage == "whole" else 8, 16 * (stage == "sums"))
    factory = "softmax.backward" if problem.is_backward else "softmax.forward"
    step = sweep.launch(factory, (stage, problem.is_log), pointers, (lookup(1, sweep.lines.number),), traffic, device)
    chain.add(step, *inputs, *between, out)
