"""`plan`: a call that is checked, chosen and compiled once."""

import dataclasses
from collections.abc import Callable
from typing import Any

from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device, find_device
from pyhipdnn._engines import Candidate
from pyhipdnn._planning.dispatch import identify, request_of, traced_by_torch, untraced
from pyhipdnn._planning.prepared import Choices, Prepared, Request

_REMEMBERED_SIGNATURES = 64


class Plan:
    """Call it with the function's arrays, and optionally `out` and `workspace`.

    The inputs must have the dtypes, shapes, strides and device that the plan was made for. A pickle holds only
    what was asked for: the copy chooses and compiles where it is first used, on a device of the same kind.
    """

    def __init__(self, problem: Problem, device_kind: str, engine: str | None, overlaps: bool) -> None:
        self._problem, self._device_kind, self._engine, self._overlaps = problem, device_kind, engine, overlaps
        self._absent_inputs = (None,) * len(problem.INPUTS)
        self._choices: Choices | None = None
        self._calls: tuple[tuple[list[Any], Prepared], ...] = ()
        """Newest first. There is usually one, and comparing a key costs less than hashing it."""

    @property
    def workspace_size(self) -> int:
        """The bytes of temporaries in a call like the one that was planned."""
        return self._candidate().workspace_size

    def __call__(self, *arrays: Any, out: Any = None, workspace: Any = None, **named_arrays: Any) -> Any:
        if traced_by_torch():
            return untraced(Plan.__call__)(self, *arrays, out=out, workspace=workspace, **named_arrays)
        arrays += self._absent_inputs[len(arrays) :]
        if named_arrays:
            arrays = self._with_named(arrays, named_arrays)
        key: list[Any] = [len(arrays)]
        try:
            pointers = identify(key, arrays, out, workspace)
        except Exception:
            pass  # the checks name the cause
        else:
            for known, prepared in self._calls:
                if known == key:
                    return prepared.run(pointers, arrays, out, workspace)
        prepared, key = self._prepare(arrays, out, workspace), [len(arrays)]
        pointers = identify(key, arrays, out, workspace)
        self._calls = ((key, prepared), *self._calls)[:_REMEMBERED_SIGNATURES]
        return prepared.run(pointers, arrays, out, workspace)

    def _with_named(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names, merged = self._problem.INPUTS, list(arrays)
        for name, array in named.items():
            if name not in names or merged[names.index(name)] is not None:
                raise TypeError(f"this plan takes each of {', '.join(names)} once; {name} is unknown or given twice")
            merged[names.index(name)] = array
        return tuple(merged)

    def _prepare(self, arrays: tuple[Any, ...], out: Any, workspace: Any) -> Prepared:
        planned = self._problem
        if len(arrays) > len(planned.INPUTS):
            raise TypeError(f"this plan takes the arrays {', '.join(planned.INPUTS)}, but got {len(arrays)} arguments")
        request = Request(type(planned), arrays, tuple(planned.options.values()), out, self._engine)
        problem, device, library = request.check()
        if device.kind != self._device_kind:
            raise TypeError(f"the plan was made for the {self._device_kind.upper()}, but the arrays are on {device}")
        choices = self._bound(device)
        if device is not choices.device:
            raise TypeError(f"the plan was made for {choices.device}, but the arrays are on {device}")
        if problem != planned:
            # Only alignment and the layout of `out` may differ; they can need another kernel.
            _require_same_inputs(planned, problem)
            choices = Choices(problem, device, self._engine)
        return Prepared(request, library, choices, workspace)

    def _bound(self, device: Device | None = None) -> Choices:
        if self._choices is None:
            self._choices = Choices(self._problem, device or find_device(self._device_kind), self._engine)
        return self._choices

    def _candidate(self) -> Candidate:
        return self._bound()[self._overlaps].candidate

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (str(self._problem), self._device_kind, self._engine, self._overlaps)

    def __repr__(self) -> str:
        if not self._choices:
            return f"<plan of {self._problem} on the {self._device_kind.upper()}, not yet chosen>"
        chosen = f"{self._candidate()}, workspace {self.workspace_size} bytes"
        return f"<plan of {self._problem} on {self._choices.device}: {chosen}>"


def _unpickle(problem: str, device_kind: str, engine: str | None, overlaps: bool) -> Plan:
    return Plan(Problem.parse(problem), device_kind, engine, overlaps)


def _require_same_inputs(planned: Problem, problem: Problem) -> None:
    for name, wanted, given in zip(planned.INPUTS, planned.inputs, problem.inputs, strict=True):
        if wanted and given and dataclasses.replace(given, alignment=wanted.alignment) == wanted:
            continue
        if wanted or given:
            error = ValueError if wanted and given and wanted.dtype == given.dtype else TypeError
            raise error(f"the plan was made for {name}={wanted}, not {given}")


def plan(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Plan:
    """Check, choose and compile `function(*arguments, **keywords)` without running it."""
    request = request_of(function, arguments, keywords)
    problem, device, library = request.check()
    choices = Choices(problem, device, request.engine)
    overlaps = Prepared(request, library, choices).overlaps(identify([], request.inputs, request.out))
    made = Plan(problem, device.kind, request.engine, overlaps)
    made._choices = choices
    made._candidate()
    return made
