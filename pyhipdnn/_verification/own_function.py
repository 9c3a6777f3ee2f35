"""A kernel author's own function as the subject of a case."""

import inspect
from collections.abc import Callable
from typing import Any

from pyhipdnn._accuracy.bounds import listed
from pyhipdnn._accuracy.case import Case, Misconduct, Subject
from pyhipdnn._accuracy.guarded_arrays import GuardedArray

ENGINE = "function"


def subject(function: Callable[..., Any], case: Case) -> Subject:
    problem = case.problem
    inputs = [case.inputs[name].array if name in case.inputs else None for name in problem.INPUTS]
    outputs = tuple(operand.array for operand in case.outputs.values())

    def call(replaced: str | None) -> None:
        try:
            returned = problem.apply(_adapted(function), inputs, out=outputs if len(outputs) > 1 else outputs[0])
        except MemoryError:
            raise
        except Exception as error:
            raise Misconduct(f"it raised {type(error).__name__}: {error}") from error
        if returned is None:
            return
        arrays = listed(returned)
        if len(arrays) != len(outputs):
            raise Misconduct(f"it returned {len(arrays)} arrays, not {len(outputs)}")
        for (name, operand), array, offered in zip(case.outputs.items(), arrays, outputs, strict=True):
            if array is not offered:
                _take_result(name, array, operand)

    name = getattr(function, "__name__", type(function).__name__)
    return Subject(ENGINE, name, call, deterministic=problem.options.get("deterministic", True))


def _adapted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes only the keywords that the function takes. If it lacks one that matters, its results say so."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    def call(*arrays: Any, **keywords: Any) -> Any:
        if not takes_any:
            if "activation" not in parameters and (activation := keywords.get("activation")):
                keywords |= activation.parameters  # as for `leaky_relu(x, negative_slope=...)`
            return function(*arrays, **{name: value for name, value in keywords.items() if name in parameters})
        try:
            return function(*arrays, **keywords)
        except TypeError as error:
            if "unexpected keyword argument 'out'" not in str(error):
                raise
        del keywords["out"]  # it hands its keywords to something that has no `out`
        return function(*arrays, **keywords)

    return call


def _take_result(name: str, returned: Any, operand: GuardedArray) -> None:
    array, tensor = operand.library.asarray(returned), operand.tensor
    if (array.dtype.name, array.shape) != (tensor.dtype, tensor.shape):
        raise Misconduct(
            f"{name} must be {tensor.dtype} of shape {tensor.shape}, not {array.dtype} of shape {array.shape}"
        )
    operand.array[...] = array
