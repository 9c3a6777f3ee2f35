"""Outputs that share memory with inputs."""

import dataclasses
import itertools
from typing import NamedTuple

from pyhipdnn._core.errors import Declined, NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.chain import padded
from pyhipdnn._engines.steps import through_copies
from pyhipdnn._planning.choice import Choice, choose


class Hazard(NamedTuple):
    """A written operand and another, by their indices, that meet if `low < written - other < high` in addresses."""

    written: int
    other: int
    low: int
    high: int
    in_place: bool
    """Whether the very same address is safe."""
    refusal: str
    """Empty if a temporary resolves it."""


def hazards(problem: Problem, given_outputs: int) -> list[Hazard]:
    """Everything to test in a call whose first `given_outputs` outputs are the caller's."""
    if not (given_outputs or problem.UPDATED):
        return []
    names, operands = (*problem.INPUTS, *problem.OUTPUTS[:given_outputs]), problem.operands
    given = [(index, name, t) for index, (name, t) in enumerate(zip(names, operands, strict=False)) if t and t.size]
    found = []
    for (other, other_name, tensor), (written, name, output) in itertools.combinations(given, 2):
        if other_name in problem.UPDATED or name in problem.UPDATED:
            refusal = f"{other_name} and {name} must not overlap or interleave, since one is updated in place"
        elif name in problem.OUTPUTS:
            refusal = "the arrays in out must not overlap or interleave" if other_name in problem.OUTPUTS else ""
        else:
            continue
        in_place = other_name in problem.IN_PLACE and name == "out" and tensor.strides == output.strides
        low, high = tensor.span[0] - output.span[1], tensor.span[1] - output.span[0]
        found.append(Hazard(written, other, low, high, in_place, refusal))
    return found


def choose_through_temporaries(problem: Problem, device: Device, engine: str | None) -> Choice:
    """Like `choose`, for work that writes to temporaries and copies them out after the last read."""
    outputs: dict[str, Tensor] = {name: t for name, t in zip(problem.OUTPUTS, problem.outputs, strict=True) if t}
    dense = {name: tensor.like() for name, tensor in outputs.items()}
    changes: dict[str, object] = dict(dense)
    if (limit := problem.options.get("workspace_limit")) is not None:
        if (needed := sum(padded(tensor.nbytes) for tensor in dense.values())) > limit:
            raise NotSupportedError(f"out overlaps an input, which needs {needed} bytes, above workspace_limit={limit}")
        changes["workspace_limit"] = limit - needed
    cost, run = choose(problem.replace(**changes), device, engine)
    ready = dataclasses.replace(cost.candidate, prepare=lambda: run)
    whole = through_copies(ready.name, problem, dense, ready, device)
    try:
        return Choice(cost._replace(candidate=whole), whole.prepare())
    except Declined as reason:
        raise NotSupportedError(f"out overlaps an input, which needs a copy, but {reason}") from reason
