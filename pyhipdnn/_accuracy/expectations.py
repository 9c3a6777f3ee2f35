"""The expected outputs of one case: of every element where that is affordable, else of a sample."""

import itertools
from typing import NamedTuple

import numpy as np

from pyhipdnn._accuracy import samples
from pyhipdnn._accuracy.base import Allowance, Effort, Expected, accuracy_of
from pyhipdnn._accuracy.bounds import expect
from pyhipdnn._accuracy.comparison import Worst, compare
from pyhipdnn._accuracy.guarded_arrays import GuardedArray, as_float64
from pyhipdnn._core.problem import Problem

QUICK = Effort(elements=2**16, flops=2**25, gathered=2**18)
THOROUGH = Effort(elements=2**27, flops=2**29, gathered=2**22)


def is_sampled(problem: Problem, effort: Effort) -> bool:
    return all(tensor.size for tensor in problem.operands if tensor) and accuracy_of(problem).is_large(effort)


class Verdict(NamedTuple):
    worst: Worst
    place: tuple[int, ...]
    compared: int


class EveryElement:
    def __init__(self, problem: Problem, inputs: dict[str, GuardedArray]) -> None:
        self._problem = problem
        self._inputs = {name: operand.download() for name, operand in inputs.items()}
        self._blocks = list(samples.blocks(problem))
        self._known: dict[Allowance, list[list[Expected]]] = {}

    def _expect(self, block: samples.Block, allowance: Allowance) -> list[Expected]:
        arrays = {name: as_float64(array[*block.of_inputs[name], ...]) for name, array in self._inputs.items()}
        return expect(self._problem, arrays, allowance)

    def judge(self, which: int, output: GuardedArray, allowance: Allowance) -> Verdict:
        if allowance not in self._known:
            self._known[allowance] = [self._expect(block, allowance) for block in self._blocks]
        got, found = output.download(), []
        for (part, _), expected in zip(self._blocks, self._known[allowance], strict=True):
            worst = compare(as_float64(got[*part, ...]), *expected[which], output.tensor.dtype)
            starts, within = (axis.start or 0 for axis in part), np.unravel_index(worst.position, got[part].shape)
            found.append((worst, tuple(int(i + s) for i, s in itertools.zip_longest(within, starts, fillvalue=0))))
        worst, index = max(found, key=lambda pair: pair[0].share)
        return Verdict(worst._replace(failures=sum(pair[0].failures for pair in found)), index, got.size)


class SomeElements:
    def __init__(
        self, problem: Problem, inputs: dict[str, GuardedArray], effort: Effort, rng: np.random.Generator
    ) -> None:
        self._sample = accuracy_of(problem).sample(inputs, effort.gathered, rng)
        self._problem = problem
        self._known: dict[Allowance, list[Expected]] = {}

    def judge(self, which: int, output: GuardedArray, allowance: Allowance) -> Verdict:
        small, arrays, places, pick, further_places = self._sample
        index = further_places[which - 1] if which and further_places else places
        if allowance not in self._known:
            self._known[allowance] = [
                Expected(value[pick], bound[pick]) for value, bound in expect(small, arrays, allowance)
            ]
        expected, bound = self._known[allowance][which]
        worst = compare(output.gather(index), expected, bound, output.tensor.dtype)
        at = tuple(int(np.broadcast_to(axis, expected.shape).flat[worst.position]) for axis in index)
        return Verdict(worst, at, expected.size)

    def stays_finite(self, which: int, allowance: Allowance) -> bool:
        """Whether the sample is so far from overflow that no other element can be infinite either."""
        activation = self._problem.options.get("activation")
        has_pole = activation is not None and activation.name == "rectified_power"
        return not has_pole and bool(np.abs(self._known[allowance][which].value).max() < 4096)
