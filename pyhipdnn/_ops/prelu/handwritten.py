"""Candidates for PReLU. Views that the kernels cannot take go through dense copies."""

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.lines import ChannelLines, Sets, Traffic, channel_lines, choose_sweep, lookup, totals
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._ops.prelu.problem import PReLUBackward, PReLUProblem
from pyhipdnn.kernels.lang.launch import Memory


def specialised(problem: PReLUProblem, device: Device) -> list[Candidate]:
    if isinstance(problem, PReLUBackward) and not problem.x.size:
        chain, nothing = Chain(), Sets(1, 0, problem.weight.size, 1)
        zeros = totals(nothing, problem.x.compute_dtype, (problem.dweight, None), device)
        chain.add(zeros, None, None, operand_slots(problem)["dweight"], None)
        return [chain.finish(ENGINE, "empty")]
    return on_dense_operands(problem, dict.fromkeys(("dy", "x", "out"), problem.first.order), _dense, device)


def _dense(problem: PReLUProblem, device: Device) -> list[Candidate]:
    ways = channel_lines(problem.x, None if problem.is_shared else problem.channel_axis, by_image=False)
    if isinstance(problem, PReLUBackward):
        return [_backward(problem, way, device) for way in ways]
    return [_forward(problem, way, device) for way in ways]


def _forward(problem: PReLUProblem, way: ChannelLines, device: Device) -> Candidate:
    sweep = choose_sweep(way.lines, (problem.x, problem.out), device.traits).for_writing(device.traits)
    pointers = [arguments.memory(tensor, problem.x) for tensor in problem.operands]
    slopes = lookup(way.repeats, way.channels, problem.weight)
    return sweep.launch("prelu.forward", (), pointers, (slopes,), Traffic(2, 5), device)


def _backward(problem: PReLUBackward, way: ChannelLines, device: Device) -> Candidate:
    sweep, dtype = (
        choose_sweep(way.lines, (problem.x, problem.dy, problem.out), device.traits, is_heavy=True),
        problem.x.compute_dtype,
    )
    chain, (*slots, dweight) = Chain(), operand_slots(problem).values()
    partials, slopes = chain.temporary(sweep.pairs(dtype)), lookup(way.repeats, way.channels, problem.weight)
    pointers = [*(arguments.memory(tensor, problem.x) for tensor in problem.operands[:-1]), Memory(dtype)]
    chain.add(sweep.launch("prelu.backward", (), pointers, (slopes,), Traffic(3, 10, 16), device), *slots, partials)
    sets = way.sets(sweep.parts, way.channels, by_image=False)
    chain.add(totals(sets, dtype, (problem.dweight, None), device), partials, None, dweight, None)
    return chain.finish(ENGINE, sweep.name)
