"""The way that every public function takes. A warm call is one look-up, one allocation and one launch."""

import contextlib
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pyhipdnn._arrays import LIBRARIES, resolved
from pyhipdnn._core import checks
from pyhipdnn._core.problem import Problem
from pyhipdnn._planning.prepared import Choices, Prepared, Request, policy

Array: TypeAlias = Any
"""A NumPy, CuPy or PyTorch array, or one of any namespace that has `from_dlpack`."""
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]

CACHED_CALLS = 4096
_PLAIN = frozenset((int, bool, float, str, type(None)))
_calls: dict[tuple[Any, ...], Prepared] = {}
_forgettings = 0


class _Probe:
    """Passed as `engine`, it makes a public function return its Request and run nothing."""

    def __init__(self, engine: str | None) -> None:
        self.engine = engine


class Placeholder(ABC):
    """An array that does not exist yet. A function that is given one hands it the call, and runs nothing."""

    @abstractmethod
    def defer(self, request: Request) -> Any: ...


def identify(key: list[Any], arrays: Sequence[Any], out: Any, workspace: Any = None) -> list[int]:
    """The pointers for `Prepared.run`. Appends the arrays' signatures to `key`.

    It may raise anything for an array that `find_library` has not admitted.
    """
    if out is not None:
        is_tuple = isinstance(out, tuple)
        arrays = (*arrays, *out) if is_tuple else (*arrays, out)
        key.append(is_tuple and (len(out),))
    if workspace is not None:
        arrays = (*arrays, workspace)
    pointers = []
    for array in arrays:
        if array is None:
            pointers.append(0)
            key.append(None)
        else:
            address, signature = LIBRARIES[type(array)].describe(array)
            pointers.append(address)
            key.append(signature)
    return pointers


def traced_by_torch() -> bool:
    """Whether torch.compile is reading this code, which works on raw addresses and must be run as it is."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)


def _types(options: tuple[Any, ...]) -> tuple[Any, ...]:
    """With these in the key, size=5.0 and stride=(2, True) are refused even after the equal 5 and (2, 1)."""
    return tuple([_types(option) if isinstance(option, tuple) else type(option) for option in options])


def dispatch(kind: type[Problem], inputs: tuple[Any, ...], options: tuple[Any, ...], out: Any, engine: Any) -> Any:
    if traced_by_torch():
        return untraced(dispatch)(kind, inputs, options, out, engine)
    types = _types(options)
    if list in types:  # common enough to spare it the way through a miss
        return dispatch(kind, inputs, tuple([_frozen(o) if type(o) is list else o for o in options]), out, engine)
    key, pointers = [kind, options, types, engine, policy.tuner], None
    try:
        pointers = identify(key, inputs, out)
        prepared = _calls[tuple(key)]
    except Exception:
        pass  # the checks name the cause; leave the handler first, so that their errors are not chained to this
    else:
        return prepared.run(pointers, inputs, out)
    request = Request(kind, inputs, options, out, engine)
    if isinstance(inputs[0], Placeholder):
        return inputs[0].defer(request)
    if isinstance(engine, _Probe):
        return request._replace(engine=engine.engine)
    return _after_miss(request, key, pointers)


def _after_miss(request: Request, key: list[Any], pointers: list[int] | None) -> Any:
    """`pointers` is None, and `key` unfinished, if `identify` has refused an array."""
    kind, given_inputs, options, out, engine = request
    inputs, types = tuple(map(resolved, kind.INPUTS, given_inputs)), key[2]
    frozen = options if _PLAIN.issuperset(types) else tuple(map(_frozen, options))
    if any(map(operator.is_not, inputs + frozen, given_inputs + options)):
        return dispatch(kind, inputs, frozen, out, engine)
    problem, device, library = request.check()
    prepared = Prepared(request, library, Choices(problem, device, engine))
    if pointers is None:
        key = [kind, options, types, engine, policy.tuner]
        pointers = identify(key, inputs, out)
    result = prepared.run(pointers, inputs, out)
    if len(_calls) >= CACHED_CALLS:
        with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # another thread is changing it too
            while len(_calls) >= CACHED_CALLS:
                del _calls[next(iter(_calls))]
    _calls[tuple(key)] = prepared
    return result


def _frozen(option: Any) -> Any:
    """Lists and NumPy arrays as tuples, which a key can hold. Anything else is returned itself."""
    if type(option) in _PLAIN:
        return option
    if type(option) is list:
        return tuple(map(_frozen, option))
    if isinstance(option, np.ndarray) and (option.ndim == 0 or checks.is_sequence(option)):
        option = option.tolist()
    if not checks.is_sequence(option) or isinstance(option, range):
        return option
    entries = tuple(map(_frozen, option))
    return option if isinstance(option, tuple) and all(map(operator.is_, entries, option)) else entries


def forget_choices() -> None:
    """Makes every later call choose again, as it must once the cost table has changed."""
    global _forgettings
    _forgettings += 1
    _calls.clear()


def choice_stamp() -> object:
    """Whoever keeps choices of their own must make them again once this differs."""
    return _forgettings, policy.tuner


def request_of(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Request:
    """What calling one of the public functions with these arguments would ask for."""
    if not (getattr(function, "__module__", None) or "").startswith("pyhipdnn._ops."):
        raise TypeError(f"function must be one of pyhipdnn's array functions, not {function!r}")
    request: Request = function(*arguments, **keywords | {"engine": _Probe(keywords.get("engine"))})
    return request
