"""What the harness needs to know of an operator. Nothing that could make a check vacuous has a default."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyhipdnn._accuracy.guarded_arrays import GuardedArray, Index
from pyhipdnn._core.problem import Problem

Floats = NDArray[np.float64]
Arrays = dict[str, Floats]
P = TypeVar("P", bound=Problem)


class Allowance(NamedTuple):
    """What a candidate declares about its arithmetic, in the fields of the same names."""

    extra_roundings: int = 0
    transforms: bool = False
    rounds_partial_sums: bool = False

    @classmethod
    def of(cls, candidate: object) -> "Allowance":
        return cls._make(getattr(candidate, name) for name in cls._fields)


class Expected(NamedTuple):
    value: Floats
    error: Floats
    """How far each element may be off."""


class Effort(NamedTuple):
    elements: int
    """Up to this size of the operands, every element of an output is compared."""
    flops: int
    """And up to this much arithmetic, where that outgrows the operands."""
    gathered: int
    """About how many input elements go into a sample."""


class Sample(NamedTuple):
    """A small problem whose outputs, at `pick`, are the large one's at `places`."""

    problem: Problem
    arrays: Arrays
    places: Index
    pick: Any = ...
    further_places: Sequence[Index] = ()
    """Of each result after the first, if they differ from `places`."""


class Splitting(NamedTuple):
    """A slice of the outputs along any one of `axes` depends only on the same slice of the inputs."""

    axes: Sequence[int]
    whole_inputs: Sequence[str] = ()
    """Those that every slice needs whole."""


class Accuracy(ABC, Generic[P]):
    """An operator's `accuracy.py` has `ACCURACY`, which gives the subclass for each of its problem classes."""

    POSITIVE: ClassVar[tuple[str, ...]] = ()
    """The inputs that make sense only above 0."""
    HAS_UNDEFINED_RESULTS: ClassVar[bool] = False
    """Whether ordinary data can rightly give NaN, as in 0 / 0."""

    def __init__(self, problem: P) -> None:
        self.problem = problem

    @abstractmethod
    def expect(self, arrays: Arrays, allowance: Allowance) -> list[Expected]:
        """Each output and then each updated input, with its error before it is stored.

        `arrays` may be a slice that `splitting` allows.
        """

    @abstractmethod
    def splitting(self) -> Splitting: ...

    @abstractmethod
    def sample(self, inputs: Mapping[str, GuardedArray], budget: int, rng: np.random.Generator) -> Sample:
        """Gathers about `budget` input elements of a large problem. It may change the inputs."""

    @abstractmethod
    def ordinary(self, name: str, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """About `count` values on which faults show. They are repeated over the input, in the order of its memory."""

    @abstractmethod
    def extreme(self, name: str) -> list[float]:
        """The hard values that are mixed in among those."""

    def extreme_offset(self, name: str) -> float:
        """What is added to the ordinary values among extreme ones."""
        return 0.0

    def derive_inputs(self, inputs: Mapping[str, GuardedArray]) -> None:
        """Overwrites an input that has to agree with the others."""

    def swept_input(self) -> str | None:
        """An input of which every value is worth trying."""
        return None

    def channel_axis(self) -> int | None:
        """Of the first output, if that holds a batch of images. It only words a failure's message."""
        return int(self.problem.options.get("channel_axis", 1)) if self.problem.out.rank > 2 else None

    def is_large(self, effort: Effort) -> bool:
        return max(tensor.size for tensor in self.problem.operands if tensor) > effort.elements


def accuracy_of(problem: Problem) -> Accuracy[Any]:
    kind: type[Accuracy[Any]] = problem.part("accuracy").ACCURACY[type(problem)]
    return kind(problem)
