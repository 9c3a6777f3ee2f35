"""Between MIOpenDriver's commands and problems. Each operator reads and writes its own."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from pyhipdnn._core.driver_flags import Flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem, every_part

COMMANDS = {command.name: command for driver in every_part("driver") for command in driver.COMMANDS}
_COMMAND = re.compile(rf"({'|'.join(COMMANDS)})(?:(b?fp16)(?:fp32)?|fp32)?")
_DTYPES = {None: "float32", "fp16": "float16", "bfp16": "bfloat16"}
_SUFFIXES = {dtype: suffix or "" for suffix, dtype in _DTYPES.items()}


def is_ours(command: str) -> bool:
    return bool(_COMMAND.fullmatch(command))


def flag_names(command: str) -> dict[str, str]:
    """The long name of each way to write one of its flags."""
    return COMMANDS[found[1]].names if (found := _COMMAND.fullmatch(command)) else {}


def read_command(
    command: str, pairs: Iterable[tuple[str, str]], *, is_logged: bool, function: str
) -> tuple[list[Problem], list[str]]:
    """The problems and any warnings. ValueError if malformed; NotSupportedError names an operation that we lack."""
    if not (found := _COMMAND.fullmatch(command)):
        raise NotSupportedError(f"MIOpenDriver {command}")
    flags = Flags(COMMANDS[found[1]], pairs, is_logged=is_logged, function=function)
    return COMMANDS[found[1]].read(flags, _DTYPES[found[2]]), flags.warnings


class Written(NamedTuple):
    command: str
    is_exact: bool
    """False if the driver cannot say all of the problem, such as a fused residual or an unusual view."""


def write_command(problem: Problem) -> Written | None:
    """None if no command does the same operator on tensors of the same shapes."""
    dtype, driver = problem.first.dtype, problem.part("driver")
    if dtype not in _SUFFIXES or not driver or not (described := driver.write(problem)):
        return None
    name, flags = described[0] + _SUFFIXES[dtype], [(f"--{flag}", str(value)) for flag, value in described[1].items()]
    try:
        [read], _ = read_command(name, flags, is_logged=False, function="")
    except (ValueError, NotSupportedError):
        return None
    if (read.operator, read.first.shape, read.out.shape) != (problem.operator, problem.first.shape, problem.out.shape):
        return None
    return Written(" ".join(["MIOpenDriver", name, *itertools.chain(*flags)]), read == problem)
