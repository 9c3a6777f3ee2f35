"""Candidates for PReLU. Views that the kernels cannot take go through dense copies."""

from pyhipdnn._devices import Device
from pyhipdnn._engines import arguments
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.lines import ChannelLines, channel_lines
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._engines.partials import Sets, totals
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._engines.sweep_tiles import Sweeper
from pyhipdnn._engines.sweeps import Traffic, lookup
from pyhipdnn._ops.prelu.problem import PReLUBackward, PReLUProblem
from pyhipdnn.kernels.lang.launch import Memory


def specialised(problem: PReLUProblem, device: Device) -> list[Candidate]:
    if isinstance(problem, PReLUBackward) and not problem.x.size:
        chain, nothing = Chain(), Sets(1, 0, problem.weight.size, 1)
        zeros = totals(nothing, problem.x.compute_dtype, (problem.dweight, None), device)
        chain.add(zeros, None, None, None, operand_slots(problem)["dweight"], None)
        return [chain.finish(ENGINE, "empty")]
    return on_dense_operands(problem, dict.fromkeys(("dy", "x", "out"), problem.first.order), _dense, device)


def _dense(problem: PReLUProblem, device: Device) -> list[Candidate]:
    ways = channel_lines(problem.x, None if problem.is_shared else problem.channel_axis, by_image=False)
    if isinstance(problem, PReLUBackward):
        return [_backward(problem, way, device) for way in ways]
    return [_forward(problem, way, device) for way in ways]


def _slopes(problem: PReLUProblem, way: ChannelLines) -> tuple[object, ...]:
    return lookup(way.repeats, way.channels), arguments.channel_step(problem.weight)


def _forward(problem: PReLUProblem, way: ChannelLines, device: Device) -> Candidate:
    sweep = Sweeper(way.lines, (problem.x, problem.out), device.traits).writing()
    pointers = [arguments.memory(tensor, problem.x) for tensor in problem.operands]
    return sweep.launch("prelu.forward", (), pointers, _slopes(problem, way), Traffic(2, 5), device)


def _backward(problem: PReLUBackward, way: ChannelLines, device: Device) -> Candidate:
    sharing = way.lines.width // way.channels
    sweep = Sweeper(way.lines, (problem.x, problem.dy, problem.out), device.traits, True, sharing=sharing).summing()
    chain, (*slots, dweight), dtype = Chain(), operand_slots(problem).values(), problem.x.compute_dtype
    pointers = [*(arguments.memory(tensor, problem.x) for tensor in problem.operands[:-1]), Memory(dtype)]
    step = sweep.launch("prelu.backward", (), pointers, _slopes(problem, way), Traffic(3, 10, 8), device)
    chain.add(step, *slots, partials := chain.temporary(sweep.partials(dtype)))
    sets = way.sets(sweep.parts, way.channels, by_image=False)
    chain.add(totals(sets, dtype, (problem.dweight, None), device), partials, None, None, dweight, None)
    return chain.finish(ENGINE, sweep.name)
