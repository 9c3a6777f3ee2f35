"""The problem of a short program that runs on each element."""

from dataclasses import dataclass
from typing import Any

from pyhipdnn._core import checks
from pyhipdnn._core.features import streaming_features
from pyhipdnn._core.problem import Features, Problem
from pyhipdnn._core.tensor import FLOAT_DTYPES, Tensor

_UNARY = "neg exp log sqrt rsqrt reciprocal erf sin tan ceil floor logical_not"
_BINARY = "add add_square sub mul div max_op min_op cmp_eq cmp_neq cmp_gt cmp_ge cmp_lt cmp_le logical_and logical_or"
ARITIES = dict.fromkeys(_UNARY.split(), 1) | dict.fromkeys(_BINARY.split(), 2) | {"binary_select": 3}
"""By hipDNN's names for the operations. Truth is any value but 0, and comes out as 1."""
MAX_STEPS = 64


@dataclass(frozen=True, kw_only=True, repr=False)
class Pointwise(Problem):
    """Each of `steps` is an operation and its arguments: inputs, numbers, or "t0" for the first step's result.

    The last step gives `out`. The inputs have one shape, and any operand may have any float dtype. The arithmetic is in
    `compute_dtype`.
    """

    operator = "pointwise"
    function = None
    INPUTS = IN_PLACE = ("a", "b", "c", "d", "e", "f")
    OPTIONS = ("steps",)

    a: Tensor
    b: Tensor | None = None
    c: Tensor | None = None
    d: Tensor | None = None
    e: Tensor | None = None
    f: Tensor | None = None
    steps: Any

    @property
    def compute_dtype(self) -> str:
        return max(tensor.compute_dtype for tensor in self.operands if tensor)

    def _check(self) -> None:
        known = [name for name in self.INPUTS if getattr(self, name)]
        for name in known[1:]:
            tensor = getattr(self, name)
            checks.matches(name, tensor, tensor.dtype, self.a.shape)
        if not (checks.is_sequence(self.steps) and 1 <= len(self.steps) <= MAX_STEPS):
            raise ValueError(f"steps must be 1 to {MAX_STEPS} steps such as mul:a:b, not {checks.shown(self.steps)}")
        steps = []
        for number, step in enumerate(self.steps):
            name, *arguments = step if checks.is_sequence(step) and step else [step]
            if len(arguments) != ARITIES[checks.choice("an operation in steps", name, ARITIES)]:
                raise ValueError(f"in steps, {name} takes {ARITIES[name]} arguments, not {len(arguments)}")
            steps.append((name, *(_argument(argument, known) for argument in arguments)))
            known.append(f"t{number}")
        self._set("steps", tuple(steps))

    def output_dtypes(self) -> tuple[str, ...]:
        return FLOAT_DTYPES

    def features(self) -> Features:
        return streaming_features(self, self.steps[-1][0], window=len(self.steps))

    def gradients(self) -> dict[str, Problem]:
        return {}


def _argument(value: object, known: list[str]) -> object:
    if isinstance(value, str):
        return checks.choice("an argument in steps", value, known)
    return checks.real("a number in steps", value, may_be_infinite=True)
