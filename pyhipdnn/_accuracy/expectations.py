"""The expected outputs of one case: of every element where that is affordable, else of a sample."""

from typing import Any, NamedTuple

import numpy as np

from pyhipdnn._accuracy import samples
from pyhipdnn._accuracy.base import Allowance, Effort, Expected, accuracy_of
from pyhipdnn._accuracy.bounds import expect
from pyhipdnn._accuracy.comparison import Worst, compare
from pyhipdnn._accuracy.guarded_arrays import GuardedArray, Index, as_float64
from pyhipdnn._accuracy.patterns import Points
from pyhipdnn._core.problem import Problem

QUICK = Effort(elements=2**16, flops=2**25, gathered=2**18)
THOROUGH = Effort(elements=2**27, flops=2**29, gathered=2**22)


def is_sampled(problem: Problem, effort: Effort) -> bool:
    return all(tensor.size for tensor in problem.operands if tensor) and accuracy_of(problem).is_large(effort)


class Verdict(NamedTuple):
    worst: Worst
    place: tuple[int, ...]
    compared: int
    wrong: Points


class EveryElement:
    def __init__(self, problem: Problem, inputs: dict[str, GuardedArray]) -> None:
        self._problem = problem
        self._inputs = {name: operand.download() for name, operand in inputs.items()}
        self._blocks = list(samples.blocks(problem))
        self._known: dict[Allowance, list[list[Expected]]] = {}

    def _expect(self, block: samples.Block, allowance: Allowance) -> list[Expected]:
        arrays = {name: as_float64(array[*block.of_inputs[name], ...]) for name, array in self._inputs.items()}
        return expect(self._problem, arrays, allowance)

    def _each_block(self, which: int, allowance: Allowance) -> list[tuple[tuple[slice, ...], Expected]]:
        if allowance not in self._known:
            self._known[allowance] = [self._expect(block, allowance) for block in self._blocks]
        return [(part, each[which]) for (part, _), each in zip(self._blocks, self._known[allowance], strict=True)]

    def judge(self, which: int, output: GuardedArray, allowance: Allowance, factor: float) -> Verdict:
        got, found = output.download(), []
        for part, (value, bound) in self._each_block(which, allowance):
            worst = compare(as_float64(got[*part, ...]), value, factor * bound, output.tensor.dtype)
            corner = np.array([axis.start or 0 for axis in part] + [0] * (got.ndim - len(part)), int)
            positions = np.append(worst.position, worst.failing)
            indices = np.unravel_index(positions, got[part].shape or (1,))
            points = corner + np.stack(indices, axis=1)[:, : got.ndim]
            found.append(Verdict(worst, tuple(map(int, points[0])), got.size, points[1:]))
        verdict = max(found, key=lambda each: each.worst.share)
        return verdict._replace(wrong=np.concatenate([each.wrong for each in found]))

    def evidence(self, which: int, output: GuardedArray, allowance: Allowance) -> dict[str, Any]:
        value, bound = np.empty(output.tensor.shape), np.empty(output.tensor.shape)
        for part, expected in self._each_block(which, allowance):
            value[part], bound[part] = expected
        return {"expected": value, "bound": bound}


class SomeElements:
    def __init__(
        self, problem: Problem, inputs: dict[str, GuardedArray], effort: Effort, rng: np.random.Generator
    ) -> None:
        self._sample = accuracy_of(problem).sample(inputs, effort.gathered, rng)
        self._problem = problem
        self._known: dict[Allowance, list[Expected]] = {}

    def _expected(self, which: int, allowance: Allowance) -> tuple[Index, Expected]:
        small, arrays, places, pick, further_places = self._sample
        if allowance not in self._known:
            self._known[allowance] = [
                Expected(value[pick], bound[pick]) for value, bound in expect(small, arrays, allowance)
            ]
        return further_places[which - 1] if which and further_places else places, self._known[allowance][which]

    def judge(self, which: int, output: GuardedArray, allowance: Allowance, factor: float) -> Verdict:
        index, (expected, bound) = self._expected(which, allowance)
        worst = compare(output.gather(index), expected, factor * bound, output.tensor.dtype)
        positions = np.append(worst.position, worst.failing)
        along = [np.broadcast_to(axis, expected.shape).flat[positions] for axis in index]
        points = np.array(along, int).reshape(len(index), len(positions)).T
        return Verdict(worst, tuple(map(int, points[0])), expected.size, points[1:])

    def evidence(self, which: int, output: GuardedArray, allowance: Allowance) -> dict[str, Any]:
        index, (value, bound) = self._expected(which, allowance)
        return {"expected": value, "bound": bound, "index": np.array([np.broadcast_to(a, value.shape) for a in index])}

    def stays_finite(self, which: int, allowance: Allowance) -> bool:
        """Whether the sample is so far from overflow that no other element can be infinite either."""
        activation = self._problem.options.get("activation")
        has_pole = activation is not None and activation.name == "rectified_power"
        return not has_pole and bool(np.abs(self._known[allowance][which].value).max() < 4096)
