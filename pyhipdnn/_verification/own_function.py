"""A kernel author's own function as the subject of a case."""

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from pyhipdnn._accuracy.bounds import listed
from pyhipdnn._accuracy.case import Case, Misconduct, Subject
from pyhipdnn._accuracy.guarded_arrays import GuardedArray
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core import checks
from pyhipdnn._core.errors import describe
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import numpy_dtype
from pyhipdnn._devices import Device
from pyhipdnn._verification.keywords import Adapter

ENGINE = "function"
DEVICES = {"numpy": "cpu", "cupy": "gpu", "torch": None}
"""Where each library's arrays can be."""


class OwnFunction:
    def __init__(self, function: Callable[..., Any], arrays: str | None = None, *, spelling: str = "") -> None:
        """`spelling` is its MODULE:NAME, if it came from the command line."""
        if not callable(function):
            raise TypeError(f"function must be callable, not {function!r}")
        self._function, self.spelling = function, spelling
        self.name = str(getattr(function, "__name__", type(function).__name__))
        self.arrays = _library_of(function) if arrays is None else checks.choice("arrays", arrays, DEVICES)
        """None for the device's own."""
        if self.arrays == "torch" and not importlib.util.find_spec("torch"):
            raise ValueError("arrays 'torch' needs PyTorch, which is not installed")

    def can_take(self, problem: Problem) -> bool:
        """PyTorch has no reversed views, and none that split an element."""
        tensors = filter(None, problem.operands)
        return self.arrays != "torch" or all(t.is_whole and min(t.strides, default=0) >= 0 for t in tensors)

    def is_offered(self, problem: Problem, device: Device) -> bool:
        """Of the built-in problems. On a GPU, even CuPy's own kernels wreck the context on an element that is split."""
        return self.can_take(problem) and (device.kind == "cpu" or all(t.is_whole for t in problem.operands if t))

    def examined(self, case: Case) -> Result:
        problem, function = case.problem, Adapter(self._function, case.problem)
        inputs = [self._lent(case.inputs[name]) if name in case.inputs else None for name in problem.INPUTS]
        outputs = tuple(map(self._lent, case.outputs.values()))

        def call(replaced: str | None) -> None:
            try:
                returned = problem.apply(function, inputs, out=outputs if len(outputs) > 1 else outputs[0])
            except MemoryError:
                raise
            except Exception as error:
                wants_tensors = self.arrays != "torch" and "Tensor" in str(error)
                raise Misconduct(
                    f"it raised {describe(error)}" + "\nfor tensors, set arrays to torch" * wants_tensors
                ) from error
            if returned is None:
                return
            arrays = listed(tuple(returned) if isinstance(returned, list) else returned)
            if len(arrays) != len(outputs):
                raise Misconduct(f"it returned {len(arrays)} arrays, not {len(outputs)}")
            for (name, operand), array, offered in zip(case.outputs.items(), arrays, outputs, strict=True):
                if array is not offered:
                    _take_result(name, array, operand)

        result = case.examine(
            Subject(ENGINE, self.name, call, deterministic=problem.options.get("deterministic", True))
        )
        if result.failed and function.withheld:
            note = f"it has no parameter {' or '.join(function.withheld)}, which this problem sets"
            return dataclasses.replace(result, message=f"{result.message}\n{note}")
        return result

    def _lent(self, operand: GuardedArray) -> Any:
        """The same memory, guard zones and all."""
        if self.arrays != "torch":
            return operand.array
        torch, dtype = importlib.import_module("torch"), operand.tensor.dtype
        return torch.from_dlpack(operand.array.view(np.int16) if dtype == "bfloat16" else operand.array).view(
            getattr(torch, dtype)
        )


def _library_of(function: Callable[..., Any]) -> str | None:
    function = getattr(function, "func", function)
    modules = [getattr(function, "__module__", None), *(kind.__module__ for kind in type(function).__mro__)]
    return "torch" if any("torch" in str(module).split(".")[:2] for module in modules) else None


def _take_result(name: str, returned: Any, operand: GuardedArray) -> None:
    tensor, library = operand.tensor, operand.library
    try:
        array = _from_torch(returned, library) if hasattr(returned, "detach") else library.asarray(returned)
    except (TypeError, ValueError, BufferError) as error:
        raise Misconduct(f"{name} is no array on this device: {describe(error)}") from error
    if (array.dtype.name, array.shape) != (tensor.dtype, tensor.shape):
        raise Misconduct(
            f"{name} must be {tensor.dtype} of shape {tensor.shape}, not {array.dtype} of shape {array.shape}"
        )
    operand.array[...] = array


def _from_torch(tensor: Any, library: Any) -> Any:
    torch, tensor = importlib.import_module("torch"), tensor.detach().resolve_neg().contiguous()
    if tensor.dtype == torch.bfloat16:  # NumPy's DLPack has no such dtype
        return library.from_dlpack(tensor.view(torch.int16)).view(numpy_dtype("bfloat16"))
    return library.from_dlpack(tensor)
