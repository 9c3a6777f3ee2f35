"""Candidates for softmax. Views that the kernels cannot take go through dense copies."""

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, Slot, operand_slots
from pyhipdnn._engines.lines import Lines, Sweep, Traffic, choose_sweep, lookup, totals
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._ops.softmax.problem import SoftmaxProblem
from pyhipdnn.kernels.lang.launch import Memory


def specialised(problem: SoftmaxProblem, device: Device) -> list[Candidate]:
    return on_dense_operands(problem, dict.fromkeys((*problem.INPUTS, "out"), problem.first.order), _dense, device)


def _dense(problem: SoftmaxProblem, device: Device) -> list[Candidate]:
    lines, found = Lines.along(problem.first, [problem.axis]), []
    sweep = choose_sweep(lines, problem.operands, device.traits, is_heavy=problem.is_backward)
    if sweep.can_be_whole:
        chain = Chain()
        _add(chain, problem, sweep.whole(), "whole", None, None, device)
        found.append(chain.finish(ENGINE, sweep.name))
    return [*found, _in_parts(problem, sweep, device)] if sweep.parts > 1 else found


def _in_parts(problem: SoftmaxProblem, sweep: Sweep, device: Device) -> Candidate:
    chain, dtype = Chain(), problem.first.compute_dtype
    each = Tensor.dense(dtype, [sweep.lines.number])
    partials, maxima, sums = map(chain.temporary, (sweep.pairs(dtype), each, each))
    _add(chain, problem, sweep, "sums", None, partials, device)
    if problem.is_backward:
        chain.add(totals(sweep.sets(), dtype, (each, None), device), partials, None, sums, None)
    else:
        chain.add(sweep.sets().launch("softmax.combine", (), [Memory(dtype)] * 3, (), device), partials, maxima, sums)
    _add(chain, problem, sweep.for_writing(device.traits), "write", maxima, sums, device)
    return chain.finish(ENGINE, f"{sweep.name}-parts")


def _add(
    chain: Chain,
    problem: SoftmaxProblem,
    sweep: Sweep,
    stage: str,
    maxima: Slot | None,
    sums: Slot | None,
    device: Device,
) -> None:
    x, (*inputs, out) = problem.first, operand_slots(problem).values()
    between = [sums] if problem.is_backward else [maxima, sums]
    pointers = [*[Memory(x.dtype)] * len(inputs), *[Memory(x.compute_dtype)] * len(between), Memory(x.dtype)]
    each = lookup(1, sweep.lines.number, Tensor.dense(x.compute_dtype, [sweep.lines.number]))
    traffic = Traffic(len(inputs) + (stage != "sums"), 16 if stage == "whole" else 8, 16 * (stage == "sums"))
    factory = "softmax.backward" if problem.is_backward else "softmax.forward"
    chain.add(
        sweep.launch(factory, (stage, problem.is_log), pointers, (each,), traffic, device), *inputs, *between, out
    )
