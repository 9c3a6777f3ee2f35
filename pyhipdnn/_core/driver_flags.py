"""MIOpenDriver's flags. The same letter means different things to different commands."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from pyhipdnn._core import checks
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem
from pyhipdnn._core.tensor import Tensor, channels_last


class _Flag(NamedTuple):
    letter: str
    default: str = ""
    """Empty for a flag that does not change the problem, and for a layout, whose default depends on the rank."""


class Command:
    """One of MIOpenDriver's commands. An operator's `driver.py` lists its own in `COMMANDS`."""

    def __init__(self, name: str, read: "Reader", always_logged: str, *flags: str) -> None:
        """Each of `flags` has entries "letter long_name default", with commas between them. "-" is no letter.

        `always_logged` has the letters that MIOpen's log always prints. Without one of them the line is torn, and a
        default would be wrong.
        """
        self.name, self.read, self.always_logged = name, read, always_logged
        entries = (entry.split() for line in (_SHARED, *flags) for entry in line.split(","))
        self.flags = {long: _Flag(letter, *default) for letter, long, *default in entries}
        self.names = {f"--{long}": long for long in self.flags} | {f"-{f.letter}": n for n, f in self.flags.items()}


_SHARED = "c in_channels 3, H in_h 32, W in_w 32, F forw 0, i iter, V verify, t time, w wall, P printconv"
_SHARED += ", ~ gpubuffer_check, - use_hip_graph, & tuning_policy"
_WELL_FORMED = re.compile(r"-[^-]|--\w[\w-]*")
_DIRECTION = re.compile(r"Forward(?:Training|Inference)?|Backward(?:Data|Weights|Bias)?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,20}")


class Flags:
    """One command's flags, by their long names."""

    def __init__(self, command: Command, pairs: Iterable[tuple[str, str]], *, is_logged: bool, function: str) -> None:
        """`function` is the name of the MIOpen function that logged the command, if the line has one."""
        self.is_logged, self.function = is_logged, function
        self.warnings: list[str] = []
        self._table, self._names = command.flags, command.names
        self._given: dict[str, str] = {}
        for flag, value in pairs:
            if not _WELL_FORMED.fullmatch(flag):
                raise ValueError(f"{flag!r} is not a flag: write '-n 8' or '--batchsize 8', with a space")
            if flag in ("-h", "-?", "--help"):
                raise ValueError(f"{flag} asks the driver for its help; the height is -H")
            if value in command.names:
                raise ValueError(f"{flag} has no value")
            if flag in command.names:
                self._given[command.names[flag]] = value
            else:
                self.warnings.append(f"{command.name} has no flag {flag}; it is ignored")
        if is_logged:
            # Releases that name the direction in the function do not print it as a flag.
            self.require_whole([c for c in command.always_logged if not (self.direction and c in "Fb")])

    def require_whole(self, letters: Iterable[str]) -> None:
        """For a line from a log, which always prints these."""
        if missing := [f"-{c}" for c in letters if self._names[f"-{c}"] not in self._given]:
            raise ValueError(f"the logged command is cut off: it lacks {' '.join(missing)}")

    @property
    def direction(self) -> str:
        """As the logging function's name gives it, such as "BackwardData", or else empty."""
        found = _DIRECTION.search(self.function)
        return found[0] if found else ""

    def label(self, name: str) -> str:
        letter = self._table[name].letter
        return f"--{name}" if letter == "-" else f"-{letter} (--{name})"

    def has(self, name: str) -> bool:
        return name in self._given

    def text(self, name: str) -> str:
        return self._given.get(name, self._table[name].default)

    def integer(self, name: str, lowest: int = 1, highest: int = checks.C_INT_MAX) -> int:
        if not _INTEGER.fullmatch(text := self.text(name)):
            raise ValueError(f"{self.label(name)} must be an integer, not {text!r}")
        return checks.integer(self.label(name), int(text), lowest, highest)

    def real(self, name: str) -> float:
        try:
            return float(self.text(name))
        except ValueError:
            raise ValueError(f"{self.label(name)} must be a number, not {self.text(name)!r}") from None

    def choice(self, name: str, choices: Collection[str]) -> str:
        return checks.choice(self.label(name), self.text(name), choices)

    def shape(self, axes: str = "hw") -> tuple[int, ...]:
        return (self.integer("batchsize"), self.integer("in_channels"), *self.per_axis("in", axes))

    def logged_shape(self) -> tuple[int, ...]:
        """The logs of the norms leave out each axis that the tensor does not have."""
        return self.shape("".join(axis for axis in "dhw" if self.has(f"in_{axis}") and self.integer(f"in_{axis}", 0)))

    def per_axis(self, stem: str, axes: str, lowest: int = 1) -> list[int]:
        return [self.integer(f"{stem}_{axis}", lowest) for axis in axes]

    def tensor(self, layout_flag: str, dtype: str, shape: Sequence[int]) -> Tensor:
        return in_layout(self.label(layout_flag), self.text(layout_flag), dtype, shape)

    def directions(self, **problems: Problem) -> list[Problem]:
        """Those that the bits of -F select, where 0 means all. Without -F, the one that the function's name gives."""
        if self.direction and not self.has("forw"):
            if self.direction not in problems:
                raise NotSupportedError(self.function)
            return [problems[self.direction]]
        mask = self.integer("forw", 0, 2 ** len(problems) - 1)
        return [problem for bit, problem in enumerate(problems.values()) if not mask or mask >> bit & 1]

    def both_ways(self, forward: Problem) -> list[Problem]:
        """The `directions` of a problem and its gradient for x."""
        return self.directions(Forward=forward, Backward=forward.gradients()["x"])


def in_layout(label: str, letters: str, dtype: str, shape: Sequence[int]) -> Tensor:
    logical = "NCHW" if len(shape) == 4 else "NCDHW"
    layout = letters.upper() or logical
    if re.fullmatch(r"(NCHW|CHWN)(C[48]?|_VECT_C)", layout):
        raise NotSupportedError("a vectorised layout")
    if sorted(layout) != sorted(logical):
        raise ValueError(f"{label} must be an order of the letters {logical}, not {layout!r}")
    return Tensor.dense(dtype, shape, [logical.index(letter) for letter in layout])


Reader = Callable[[Flags, str], list[Problem]]
"""Takes the flags and the dtype."""
Described = tuple[str, dict[str, object]] | None
"""What an operator's `write` gives: a command's name and its flags by their long names, or None if there is none."""


def axis_flags(stem: str, values: Sequence[int]) -> dict[str, object]:
    return {f"{stem}_{axis}": value for axis, value in zip("dhw"[-len(values) :], values, strict=False)}


def shape_flags(shape: Sequence[int]) -> dict[str, object]:
    batch, channels, *space = (*shape, 1, 1, 1)[: max(len(shape), 4)]
    return {"batchsize": batch, "in_channels": channels} | axis_flags("in", space)


def layout_letters(tensor: Tensor) -> str:
    """The drivers take channels-first and channels-last."""
    letters = "NCDHW" if tensor.rank == 5 else "NCHW"
    return f"N{letters[2:]}C" if tensor.order == channels_last(tensor.rank) else letters
