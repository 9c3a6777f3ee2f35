"""One call, checked and chosen, ready to be repeated on other arrays of the same signatures."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyhipdnn._arrays import LIBRARIES, ArrayLibrary, captures, find_library, in_order
from pyhipdnn._arrays.base import is_capturing
from pyhipdnn._core.problem import Problem
from pyhipdnn._devices import Device, Run
from pyhipdnn._engines import Candidate
from pyhipdnn._planning.choice import choose
from pyhipdnn._planning.overlap import choose_through_temporaries, hazards


class ThreadPolicy(threading.local):
    tuner: Callable[[Problem, Device, str | None], None] | None = None
    """Called before the choice for each new problem; `benchmarking()` sets it."""


policy = ThreadPolicy()


class Request(NamedTuple):
    """A public function's arguments, unchecked."""

    kind: type[Problem]
    inputs: tuple[Any, ...]
    options: tuple[Any, ...]
    out: Any
    engine: str | None

    @property
    def outputs(self) -> tuple[Any, ...]:
        return _each(self.out)

    def check(self) -> tuple[Problem, Device, ArrayLibrary]:
        """Raises whatever is wrong with the arguments."""
        kind, first_name = self.kind, self.kind.INPUTS[0]
        library = find_library(first_name, self.inputs[0])
        device = library.device(self.inputs[0])
        if isinstance(self.out, tuple) and not (2 <= len(self.out) <= len(kind.OUTPUTS) and self.out[1] is not None):
            raise _wrong_out(kind)
        fields = dict(zip(kind.OPTIONS, self.options, strict=True))
        for name, array in zip((*kind.INPUTS, *kind.OUTPUTS), (*self.inputs, *self.outputs), strict=False):
            if array is None and name != "out":
                fields[name] = None
                continue
            owner = library if name == first_name else find_library(name, array)
            if name != first_name and (other := owner.device(array)) is not device:
                raise TypeError(f"{name} is on {other}, but {first_name} is on {device}")
            fields[name] = owner.tensor(name, array, kind.dtypes_of(name))
            if (name in kind.OUTPUTS or name in kind.UPDATED) and not owner.is_writable(array):
                raise ValueError(f"{name} is read-only")
        problem = kind(**fields)
        if isinstance(self.out, tuple) and any(getattr(problem, n) and not fields.get(n) for n in kind.OUTPUTS):
            raise _wrong_out(kind)
        return problem, device, library


def _wrong_out(kind: type[Problem]) -> TypeError:
    last = kind.OUTPUTS[-1]
    if f"return_{last}" in kind.OPTIONS:
        return TypeError(f"out must be an array, or with return_{last}=True a pair of arrays")
    return TypeError(f"out must be an array{', or a tuple with one for each result' * (len(kind.OUTPUTS) > 1)}")


def _each(out: Any) -> tuple[Any, ...]:
    return out if isinstance(out, tuple) else () if out is None else (out,)


def _given(arrays: Sequence[Any]) -> list[Any]:
    return [array for array in arrays if array is not None]


class ChosenWork(NamedTuple):
    run: Run
    workspace_size: int
    candidate: Candidate


class Choices(dict[bool, ChosenWork]):
    """A problem's work, by whether an output overlaps an input.

    Each is chosen when first asked for, and then never again.
    """

    def __init__(self, problem: Problem, device: Device, engine: str | None) -> None:
        self.problem, self.device, self.engine = problem, device, engine
        if policy.tuner:
            policy.tuner(problem, device, engine)

    def __missing__(self, overlaps: bool) -> ChosenWork:
        cost, run = (choose_through_temporaries if overlaps else choose)(self.problem, self.device, self.engine)
        return self.setdefault(overlaps, ChosenWork(run, cost.candidate.workspace_size, cost.candidate))


class Prepared:
    """What follows from the signatures of a call's arrays. `run` tests only what depends on their addresses."""

    def __init__(self, request: Request, library: ArrayLibrary, choices: Choices, workspace: Any = None) -> None:
        problem, outputs = choices.problem, request.outputs
        given = len(outputs)
        self._library, self._choices, self._device = library, choices, choices.device
        self._results, self._updated = type(problem).RESULTS, list(map(problem.INPUTS.index, problem.updated))
        self._hazards, new = hazards(problem, given), problem.outputs[given:]
        self._allocators = [library.allocator(tensor, self._device) for tensor in new if tensor]
        self._absent = [0] * (len(new) - len(self._allocators))
        self._workspace_bytes, self._spans = 0, []
        if workspace is not None:
            self._workspace_bytes = _workspace_buffer(workspace, self._device)[1]
            given_operands = enumerate(problem.operands[: len(problem.INPUTS) + given])
            self._spans = [(index, *tensor.span) for index, tensor in given_operands if tensor and tensor.size]
        libraries = {LIBRARIES[type(array)] for array in (*request.inputs, *outputs, workspace) if array is not None}
        writes = bool(given or self._updated) or workspace is not None
        self._has_one_library = libraries == {library}
        self._is_simple = self._has_one_library and not library.needs_notice(writes=writes)

    def overlaps(self, pointers: Sequence[int]) -> bool:
        """Whether an output shares memory with an input in a way that needs a temporary."""
        found = False
        for written, other, low, high, in_place, refusal in self._hazards:
            distance = pointers[written] - pointers[other]
            if low < distance < high and (distance or not in_place):
                if refusal:
                    raise ValueError(refusal)
                found = True
        return found

    def run(self, pointers: list[int], inputs: tuple[Any, ...], out: Any, workspace: Any = None) -> Any:
        """`pointers` holds the addresses of the inputs, then of `out` and `workspace` if given. It is used up."""
        library, device = self._library, self._device
        stream = library.stream(device)
        if stream is None:
            with device.selected():
                return self.run(pointers, inputs, out, workspace)
        work, needed, _ = self._choices[bool(self._hazards) and self.overlaps(pointers)]
        scratch = 0
        if workspace is not None:
            scratch = pointers.pop()
            if needed:
                self._check_workspace(scratch, needed, pointers)
        elif needed:
            _alive_until_queued, scratch = captures.scratch(library, needed, device, stream)
        results = given = _each(out)
        for allocate in self._allocators:
            is_captured = stream.ptr and is_capturing(stream)
            array, address = captures.captured_result(library, allocate, device, stream) if is_captured else allocate()
            pointers.append(address)
            results += (array,)
        pointers += self._absent
        if self._is_simple:
            work(pointers, scratch, stream)
        else:
            written = (*given, workspace, *[inputs[index] for index in self._updated])
            if self._has_one_library:  # so one stream, which needs no ordering
                work(pointers, scratch, stream)
                library.queued(device, _given(inputs), _given(written))
            else:
                with in_order(device, stream, inputs, written):
                    work(pointers, scratch, stream)
            results = (*given, *[library.deliver(array, inputs[0]) for array in results[len(given) :]])
        return results[0] if len(results) == 1 else self._results(results)

    def _check_workspace(self, address: int, needed: int, pointers: Sequence[int]) -> None:
        _require_room(address, self._workspace_bytes, needed)
        for index, low, high in self._spans:
            if low - needed < address - pointers[index] < high:
                problem = self._choices.problem
                raise ValueError(f"workspace overlaps {(*problem.INPUTS, *problem.OUTPUTS)[index]}")


def workspace_address(workspace: Any, needed: int, device: Device) -> int:
    """The address of a workspace that the caller gave, once it is known to be usable."""
    address, nbytes = _workspace_buffer(workspace, device)
    if needed:
        _require_room(address, nbytes, needed)
    return address


def _workspace_buffer(workspace: Any, device: Device) -> tuple[int, int]:
    library = find_library("workspace", workspace)
    if (other := library.device(workspace)) is not device:
        raise TypeError(f"workspace is on {other}, but the work is on {device}")
    return library.buffer("workspace", workspace)


def _require_room(address: int, nbytes: int, needed: int) -> None:
    if nbytes < needed:
        raise ValueError(f"workspace has {nbytes} bytes, but {needed} are needed")
    if address % 16:
        raise ValueError(f"workspace must be aligned to 16 bytes, but its address is {address:#x}")
