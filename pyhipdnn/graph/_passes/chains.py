"""Makes one kernel of pointwise steps that follow each other."""

from typing import Any

from pyhipdnn._ops.pointwise.problem import Pointwise
from pyhipdnn.graph._passes.concatenation import CONCATENATE
from pyhipdnn.graph._passes.uses import merge_pairs
from pyhipdnn.graph._views import Step, View

MOST_OPERATIONS = 12
"""A longer kernel saves little more, and takes seconds to compile."""


def fuse_chains(steps: list[Step]) -> list[Step]:
    return merge_pairs(steps, _chained)


def _chained(first: Step, second: Step) -> Step | None:
    if not (isinstance(first.problem, Pointwise) and isinstance(second.problem, Pointwise)):
        return None
    if second.purpose == CONCATENATE:  # that has a pass of its own
        return None
    link, count = first.views["out"], len(first.problem.steps)
    inputs = dict.fromkeys(view for step in (first, second) for view in step.read.values() if view != link)
    if len(inputs) > len(Pointwise.INPUTS) or count + len(second.problem.steps) > MOST_OPERATIONS:
        return None
    names = dict(zip(inputs, Pointwise.INPUTS, strict=False))
    operations = [*_renamed(first, names, 0), *_renamed(second, names | {link: f"t{count - 1}"}, count)]
    views = {name: view for view, name in names.items()} | {"out": second.views["out"]}
    problem = Pointwise(**{name: view.tensor for name, view in views.items()}, steps=operations)
    if not problem.compute_dtype == first.problem.compute_dtype == second.problem.compute_dtype:
        return None
    return Step(problem, views, (), first.purpose and second.purpose)


def _renamed(step: Step, names: dict[View, str], shift: int) -> list[tuple[Any, ...]]:
    def renamed(argument: Any) -> Any:
        if not isinstance(argument, str):
            return argument
        return names[step.views[argument]] if argument in step.views else f"t{int(argument[1:]) + shift}"

    return [(name, *map(renamed, arguments)) for name, *arguments in step.problem.options["steps"]]


def single_operation(step: Step | None, name: str) -> list[Any] | None:
    """Its arguments, views or numbers, if the step is just this pointwise operation."""
    if not (step and isinstance(step.problem, Pointwise)) or [each[0] for each in step.problem.steps] != [name]:
        return None
    return [step.views.get(argument, argument) for argument in step.problem.steps[0][1:]]
