"""What each output must be and how far it may be off: the part that all operators share. See docs/accuracy.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyhipdnn import reference
from pyhipdnn._accuracy.base import Allowance, Arrays, Expected, Floats, accuracy_of
from pyhipdnn._accuracy.data import limits_of
from pyhipdnn._core.activations import Activation
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import WHOLE_DTYPES, Tensor
from pyhipdnn.reference import steps

RELATIVE = {"float32": 1e-5, "float64": 1e-13}


def expect(problem: Problem, arrays: Arrays, allowance: Allowance) -> list[Expected]:
    """The value and the bound of each output, as it is stored."""
    with np.errstate(all="ignore"):
        found = accuracy_of(_with_rounded_scalars(problem)).expect(arrays, allowance)
        tensors = [*filter(None, problem.outputs), *problem.updated.values()]
        return [_stored(expected, tensor, problem) for expected, tensor in zip(found, tensors, strict=True)]


def ulp(values: Floats, dtype: str) -> Floats:
    if dtype in WHOLE_DTYPES:
        return np.ones_like(values)
    limits = limits_of(dtype)
    within_range = np.fmin(np.fmax(np.abs(values), float(limits.smallest_normal)), float(limits.max))
    return np.asarray(np.ldexp(1.0, np.frexp(within_range)[1] - 1 - limits.nmant))


def _with_rounded_scalars(problem: Problem) -> Problem:
    def rounded(value: object) -> object:
        if isinstance(value, Activation):
            return Activation(value.name, **{name: rounded(number) for name, number in value.parameters.items()})
        return float(np.array(value, problem.first.compute_dtype)) if isinstance(value, float) else value

    return problem.replace(**{name: rounded(value) for name, value in problem.options.items()})


def _stored(expected: Expected, tensor: Tensor, problem: Problem) -> Expected:
    """Adds the floor, and the one rounding of a result that is narrower than the arithmetic."""
    value, error = expected
    # Terms that are not finite beside a finite value come from an infinite input, where the limit holds exactly.
    error = np.where(np.isnan(error), RELATIVE[tensor.compute_dtype] * np.abs(value), error)
    bound: Floats = error + float(np.finfo(tensor.compute_dtype).smallest_normal)
    is_rounded = tensor.dtype not in (problem.first.compute_dtype, "float64", *WHOLE_DTYPES)
    return Expected(value, bound + ulp(value, tensor.dtype) if is_rounded else bound)


def rounding_error(problem: Problem, allowance: Allowance) -> float:
    """Of the roundings that a candidate declares, relative to what they round."""
    return allowance.extra_roundings * float(limits_of(problem.first.dtype).eps)


def relative_error(problem: Problem, allowance: Allowance) -> float:
    """What the sum of the magnitudes of the terms is multiplied by."""
    return RELATIVE[problem.first.compute_dtype] + rounding_error(problem, allowance)


def by_reference(problem: Problem, arrays: Arrays, **changes: object) -> Any:
    """The reference's result, with some keywords changed."""
    inputs = [arrays.get(name) for name in problem.INPUTS]
    function = getattr(reference, problem.function) if problem.function else getattr(steps, problem.operator)
    return problem.apply(lambda *first, **named: function(*first, **named | changes), inputs)


def listed(returned: Any) -> list[Any]:
    """The arrays that a function has returned, whether one or a tuple."""
    return [array for array in returned if array is not None] if isinstance(returned, tuple) else [returned]


def all_results(problem: Problem, arrays: Arrays) -> list[Floats]:
    """The reference's outputs, and then the inputs that it has updated. `arrays` stay as they are."""
    updated = {name: arrays[name].astype(np.float64) for name in problem.updated}
    return [*listed(by_reference(problem, arrays | updated)), *updated.values()]


def magnitudes(terms: Sequence[Floats]) -> Any:
    return sum(map(np.abs, terms))
