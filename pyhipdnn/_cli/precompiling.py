"""Which kernels a problem could need."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor
from pyhipdnn._devices import Device
from pyhipdnn._engines.blas import BLAS
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.steps import copy_problem
from pyhipdnn._engines.vendor import CuDNN, MIOpen
from pyhipdnn.kernels.lang.launch import Kernel

_ALIGNMENTS = (16, 8, 4, 2)


def selectable_kernels(problem: Problem, device: Device) -> Iterator[Kernel]:
    """Those of every candidate, wherever the arrays lie. Some come more than once."""
    steps = (step for placed in _placements(problem) for step in (placed, *_steps_for_overlap(placed)))
    for step in dict.fromkeys(steps):
        for candidate in Handwritten().candidates(step, device):
            yield from candidate.kernels
        for engine in (MIOpen(), CuDNN(), BLAS()):
            yield from engine.helper_kernels(step, device)


def _placements(problem: Problem) -> list[Problem]:
    """The problem on slices: each operand at each alignment, with all the others at each alignment."""
    given = _present(problem, (*problem.INPUTS, *problem.OUTPUTS))
    found = {problem: None}
    for chosen, own, others in itertools.product(given, _ALIGNMENTS, _ALIGNMENTS):
        moved = {
            name: dataclasses.replace(tensor, alignment=max(own if name == chosen else others, tensor.itemsize))
            for name, tensor in given.items()
        }
        found[problem.replace(**moved)] = None
    return list(found)


def _steps_for_overlap(problem: Problem) -> list[Problem]:
    """What runs when `out` overlaps an input: the problem on temporaries, and a copy out of each."""
    outputs = _present(problem, problem.OUTPUTS)
    copies = [copy_problem(tensor.like(), tensor) for tensor in outputs.values()]
    return [problem.replace(**{name: tensor.like() for name, tensor in outputs.items()}), *copies]


def _present(problem: Problem, names: Sequence[str]) -> dict[str, Tensor]:
    return {name: tensor for name in names if (tensor := getattr(problem, name))}
