"""What all operators share: named operands and options, the one-line text form, and the registry."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from pyhipdnn._core import checks, text
from pyhipdnn._core.tensor import FLOAT_DTYPES, INDEX_DTYPE, Tensor

FORMAT = "v1"
MAX_LINE = 16384
AUTOMATIC = Tensor("float32", (), (), alignment=0)
"""Stands for an output that the caller leaves to us, until the problem's checks replace it."""

OPERATORS: dict[str, type[Problem]] = {}
"""By their names in the one-line form. Defining a Problem with an `operator` adds it."""
_MUST_BE_STATED = ("_check", "features", "gradients")


class Features(NamedTuple):
    """What makes two problems of one operator alike to the cost model: equal tags, and similar sizes."""

    tags: tuple[str, ...]
    sizes: tuple[int, ...]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Problem:
    """One call of one operator, without its data. `str(problem)` is the one-line form that `parse` reads.

    Subclasses name their fields after the public function's parameters. Making one checks every field.
    """

    operator: ClassVar[str]
    function: ClassVar[str | None]
    """The name of the public function, and of its reference."""
    INPUTS: ClassVar[tuple[str, ...]]
    """In the function's order. Code on raw pointers gets INPUTS, then OUTPUTS, with 0 for an absent one."""
    OUTPUTS: ClassVar[tuple[str, ...]] = ("out",)
    OPTIONS: ClassVar[tuple[str, ...]]
    POSITIONAL: ClassVar[int] = 1
    """How many inputs the function takes by position only."""
    IN_PLACE: ClassVar[tuple[str, ...]] = ()
    """Inputs that every engine lets the output replace, given the same address and strides."""
    UPDATED: ClassVar[tuple[str, ...]] = ()
    """Inputs that a call also writes, such as running statistics."""
    INDICES: ClassVar[tuple[str, ...]] = ()
    """The operands that hold int64 positions. All others hold floats."""
    RESULTS: ClassVar[Any] = tuple
    """Makes the function's return value from several arrays."""
    prefers_vendor: ClassVar[bool] = False
    """Whether MIOpen or cuDNN competes for every call, and not only once it has won a measurement."""

    out: Tensor = AUTOMATIC
    operands: tuple[Tensor | None, ...] = dataclasses.field(init=False, compare=False)
    """The tensors of INPUTS and OUTPUTS."""
    _usual_outputs: dict[str, Tensor] = dataclasses.field(init=False, compare=False)
    _operand_bytes: int = dataclasses.field(init=False, compare=False)

    def __init_subclass__(cls) -> None:
        if "operator" in vars(cls):
            if missing := [name for name in _MUST_BE_STATED if getattr(cls, name) is getattr(Problem, name)]:
                raise TypeError(f"the operator {cls.operator} must define {', '.join(missing)}")
            OPERATORS[cls.operator] = cls

    def __post_init__(self) -> None:
        if type(self) is Problem:
            raise TypeError("make a Problem from its one-line form, with Problem.parse(text)")
        defaults = _defaults(self.operator)
        for name in self.INPUTS + self.OUTPUTS:
            if tensor := getattr(self, name):
                checks.dtype(name, tensor.dtype, self.dtypes_of(name))
            elif name in self.INPUTS and defaults[name] is not None:
                raise TypeError(f"{name} must be an array, not None")
        self._set("_usual_outputs", {})
        self._check()
        for name, tensor in self.updated.items():
            _require_distinct_elements(name, tensor)
        self._settle_output("out", self.default_output())
        operands = tuple([getattr(self, name) for name in self.INPUTS + self.OUTPUTS])
        vars(self).update(operands=operands, _operand_bytes=sum([tensor.nbytes for tensor in operands if tensor]))

    @classmethod
    def dtypes_of(cls, operand: str) -> Sequence[str]:
        return (INDEX_DTYPE,) if operand in cls.INDICES else FLOAT_DTYPES

    @classmethod
    def part(cls, name: str) -> Any:
        """The module of this name in the operator's folder, such as "handwritten", or None if it has none."""
        return _part(cls.__module__, name)

    def _check(self) -> None:
        """Check the inputs and options, and put the options in their normal form."""
        raise NotImplementedError

    def features(self) -> Features:
        raise NotImplementedError

    def gradients(self) -> dict[str, Problem]:
        """For each input that we can differentiate by, the problem that does it. That takes `dy` and our operands."""
        raise NotImplementedError

    def default_output(self) -> Tensor:
        """The result of a call without `out`."""
        return self.first.like()

    def output_dtypes(self) -> Sequence[str]:
        """Those that an output may have besides its usual one."""
        return ()

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _settle_output(self, name: str, default: Tensor) -> None:
        given = getattr(self, name)
        self._usual_outputs[name] = default
        if given is None or given is AUTOMATIC:
            self._set(name, default)
            return
        checks.matches(
            name, given, given.dtype if given.dtype in self.output_dtypes() else default.dtype, default.shape
        )
        _require_distinct_elements(name, given)

    @property
    def first(self) -> Tensor:
        """The input that decides the result's dtype and memory order."""
        tensor: Tensor = getattr(self, self.INPUTS[0])
        return tensor

    @property
    def inputs(self) -> tuple[Tensor | None, ...]:
        return self.operands[: len(self.INPUTS)]

    @property
    def outputs(self) -> tuple[Tensor | None, ...]:
        return self.operands[len(self.INPUTS) :]

    @property
    def updated(self) -> dict[str, Tensor]:
        return {name: tensor for name in self.UPDATED if (tensor := getattr(self, name))} if self.UPDATED else {}

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.OPTIONS}

    @property
    def stated_options(self) -> list[str]:
        """Those that differ from their defaults."""
        return [name for name, value in self.options.items() if value != self._implied(name)]

    @property
    def nbytes(self) -> int:
        """The bytes that must move: each input and output once."""
        return self._operand_bytes

    def replace(self, **changes: Any) -> Self:
        """A checked copy with other fields. Pass `out=None` to derive the output anew."""
        return dataclasses.replace(self, **changes)

    def apply(self, function: Callable[..., Any], arrays: Sequence[Any], **keywords: Any) -> Any:
        """Call anything that has the public function's signature, with one array or None for each of INPUTS."""
        rest = zip(self.INPUTS[self.POSITIONAL :], arrays[self.POSITIONAL :], strict=True)
        named = {name: array for name, array in rest if array is not None}
        return function(*arrays[: self.POSITIONAL], **named, **self.options, **keywords)

    def _implied(self, name: str) -> object:
        """The value that the one-line form leaves out."""
        return self._usual_outputs.get(name) or _defaults(self.operator)[name]

    def __str__(self) -> str:
        if "_text" not in vars(self):
            values = [(name, getattr(self, name)) for name in self.INPUTS + self.OPTIONS + self.OUTPUTS]
            words = [f"{name}={text.write(value)}" for name, value in values if value != self._implied(name)]
            self._set("_text", " ".join([FORMAT, self.operator, *words]))
        return str(vars(self)["_text"])

    def __repr__(self) -> str:
        return f"Problem.parse({str(self)!r})"

    @staticmethod
    def parse(text: str) -> Problem:
        """Read the one-line form. Anything wrong with it is a ValueError that names the cause."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}")
        if len(text) > MAX_LINE:
            raise ValueError(f"a problem has at most {MAX_LINE} characters, not {len(text)}")
        try:
            return _from_words(text.lstrip("\ufeff").lower().split())
        except TypeError as error:
            raise ValueError(str(error)) from None


def _require_distinct_elements(name: str, tensor: Tensor) -> None:
    if tensor.may_repeat_elements:
        raise ValueError(f"{name} has elements that may share memory: shape {tensor.shape}, strides {tensor.strides}")


@functools.cache
def _defaults(operator: str) -> dict[str, object]:
    return {field.name: field.default for field in dataclasses.fields(OPERATORS[operator]) if field.init}


@functools.cache
def _part(sibling: str, name: str) -> Any:
    folder = sibling.rpartition(".")[0]
    return importlib.import_module(f"{folder}.{name}") if importlib.util.find_spec(f"{folder}.{name}") else None


def every_part(name: str) -> list[Any]:
    """The module of this name from each operator's folder that has one."""
    return list(dict.fromkeys(filter(None, (kind.part(name) for kind in OPERATORS.values()))))


def _from_words(words: list[str]) -> Problem:
    if words and words[0][0] == "v" and words[0][1:].isdigit() and (version := words.pop(0)) != FORMAT:
        raise ValueError(f"this release reads problems of format {FORMAT}, not {version}")
    kind = OPERATORS[checks.choice("the operator", words[0] if words else "", OPERATORS)]
    tensors = (*kind.INPUTS, *kind.OUTPUTS)
    values: dict[str, Any] = {}
    for word in words[1:]:
        name, equals, value = word.partition("=")
        if not equals or not value:
            raise ValueError(f"expected name=value, not {word!r}")
        if checks.choice(f"a field of {kind.operator}", name, (*tensors, *kind.OPTIONS)) in values:
            raise ValueError(f"{name} is given twice")
        try:
            values[name] = Tensor.parse(value) if name in tensors else text.read(name, value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    for name, default in _defaults(kind.operator).items():
        if default is dataclasses.MISSING and name not in values:
            raise ValueError(f"{kind.operator} needs {name}=")
    return kind(**values)
