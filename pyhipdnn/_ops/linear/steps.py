"""Each problem as plain products and what follows them, for any engine that can multiply."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.chain import Chain, operand_slots
from pyhipdnn._engines.steps import best, best_epilogue, through_copies
from pyhipdnn._ops.linear.problem import Linear, LinearBackward, MatMul, Multiplication
from pyhipdnn._ops.reduce.problem import Reduce

_KEPT_AXES = {"a": 2, "b": 2, "dy": 1, "x": 1, "residual": 1, "w": 2, "dw": 2}
"""The last axes of each operand. All before them become one."""


class Multiplier(NamedTuple):
    engine: str
    name: str
    multiply: Callable[[Tensor, Tensor, Tensor], Candidate]
    """`c = a @ b`, for stacks of matrices."""
    takes: Callable[[Tensor], Any] = bool
    """Whether it can use such a stack where it lies."""


def composed(problem: Multiplication, multiplier: Multiplier, device: Device) -> Candidate:
    kept = _KEPT_AXES | {"out": 2 if isinstance(problem, MatMul) else 1}
    given = {name: tensor for name in kept if (tensor := getattr(problem, name, None))}
    stacks = {name: as_stack(tensor, kept[name]) for name, tensor in given.items()}
    unfit = [name for name, stack in stacks.items() if not (stack and (name == "residual" or multiplier.takes(stack)))]
    if layouts := {name: Tensor.dense(given[name].dtype, given[name].shape) for name in unfit}:
        inner = _in_place(problem.replace(**layouts), multiplier, kept, device)
        return through_copies(f"{inner.name}-staged", problem, layouts, inner, device)
    return _in_place(problem, multiplier, kept, device)


def as_stack(tensor: Tensor, kept: int) -> Tensor | None:
    merged = tensor.merged(tensor.rank - kept)
    return merged and (merged if kept == 2 else merged.arranged((None, 0, 1)))


def _in_place(problem: Multiplication, multiplier: Multiplier, kept: dict[str, int], device: Device) -> Candidate:
    chain, slots = Chain(), operand_slots(problem)

    def view(name: str, *axes: int) -> Any:
        stack = (tensor := getattr(problem, name)) and as_stack(tensor, kept[name])
        return stack and stack.arranged(axes or range(3))

    def multiply(a: str, b: str, c: str, transposed: str = "") -> None:
        stacks = [view(name, 0, 2, 1) if name == transposed else view(name) for name in (a, b, c)]
        if stacks[2].size:
            chain.add(multiplier.multiply(*stacks), slots[a], slots[b], slots[c])

    if isinstance(problem, Linear):
        multiply("x", "w", "out", transposed="w")
        if problem.bias or problem.residual or problem.activation:
            fields = {"bias": problem.bias, "residual": view("residual", 1, 2), "activation": problem.activation}
            step = best_epilogue(device, x=view("out", 1, 2), out=view("out", 1, 2), **fields)
            chain.add(dataclasses.replace(step, extra_roundings=1), *map(slots.get, ("out", "bias", "residual", "out")))
    elif isinstance(problem, LinearBackward):
        assert problem.dbias
        multiply("dy", "w", "out")
        multiply("dy", "x", "dw", transposed="dy")
        sums = Reduce(x=view("dy", 1, 2), axis=0, mode="add", out=problem.dbias.arranged((None, 0)))
        chain.add(best(sums, device), slots["dy"], slots["dbias"])
    else:
        multiply("a", "b", "out")
    return chain.finish(multiplier.engine, multiplier.name)
