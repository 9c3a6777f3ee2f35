"""Candidates for reductions. Views that the kernels cannot take go through dense copies."""

import numpy as np

from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.lines import Lines, channel_lines, with_neighbouring
from pyhipdnn._engines.offers import ENGINE
from pyhipdnn._engines.partials import Sets
from pyhipdnn._engines.steps import on_dense_operands
from pyhipdnn._engines.sweep_tiles import Sweeper
from pyhipdnn._engines.sweeps import Sweep, Traffic
from pyhipdnn._ops.reduce.problem import Reduce
from pyhipdnn.kernels.lang.launch import Memory


def _kept(problem: Reduce) -> list[int]:
    return [axis for axis, n in enumerate(problem.out.shape) if n != 1]


def specialised(problem: Reduce, device: Device) -> list[Candidate]:
    order = problem.x.order if len(_kept(problem)) == 1 else with_neighbouring(problem.x, problem.axis)
    return on_dense_operands(problem, dict.fromkeys(("x", "out"), order), _dense, device)


def _dense(problem: Reduce, device: Device) -> list[Candidate]:
    x, kept = problem.x, _kept(problem)
    if not x.size:
        return [_in_steps(problem, None, Sets(1, 0, problem.out.size, 1), device)]
    if len(kept) != 1:
        sweep = Sweeper(Lines.along(x, problem.axis), [x], device.traits).summing()
        return [_in_steps(problem, sweep, sweep.sets(), device)]
    ways = [(way, Sweeper(way.lines, [x], device.traits).summing()) for way in channel_lines(x, *kept, by_image=False)]
    return [_in_steps(problem, s, way.sets(s.parts, way.channels, by_image=False), device) for way, s in ways]


def _in_steps(problem: Reduce, sweep: Sweep | None, sets: Sets, device: Device) -> Candidate:
    chain, slots, partials = Chain(), operand_slots(problem), None
    # Squares and products leave the range of float32 long before their result does.
    dtype = "float64" if problem.mode in ("norm2", "mul", "mul_no_zeros") else problem.x.compute_dtype
    if sweep:
        is_final = sets.rows * sets.span == 1 and problem.out == problem.out.like(dtype=dtype)
        is_final &= problem.mode not in ("avg", "norm2")
        partials = slots["out"] if is_final else chain.temporary(sweep.partials(dtype))
        pointers = [Memory(problem.x.dtype), Memory(dtype)]
        step = sweep.launch("reduce.partial", (problem.mode,), pointers, (), Traffic(1, 3, 8), device)
        chain.add(step, slots["x"], partials)
        if is_final:
            return chain.finish(ENGINE, sweep.name)
    pointers, scalars = [Memory(dtype), Memory(problem.out.dtype)], (np.float64(problem.terms),)
    chain.add(sets.launch("reduce.combine", (problem.mode,), pointers, scalars, device), partials, slots["out"])
    return chain.finish(ENGINE, sweep.name if sweep else "empty")
