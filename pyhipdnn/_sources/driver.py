"""The problems that a MIOpenDriver command describes. Each operator reads its own commands."""

import re
from collections.abc import Iterable

from pyhipdnn._core.driver_flags import Flags
from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.problem import Problem, every_part

COMMANDS = {command.name: command for driver in every_part("driver") for command in driver.COMMANDS}
_COMMAND = re.compile(rf"({'|'.join(COMMANDS)})(?:(b?fp16)(?:fp32)?|fp32)?")
_DTYPES = {None: "float32", "fp16": "float16", "bfp16": "bfloat16"}


def is_ours(command: str) -> bool:
    return bool(_COMMAND.fullmatch(command))


def read_command(
    command: str, pairs: Iterable[tuple[str, str]], *, is_logged: bool, function: str
) -> tuple[list[Problem], list[str]]:
    """The problems and any warnings. ValueError if malformed; NotSupportedError names an operation that we lack."""
    if not (found := _COMMAND.fullmatch(command)):
        raise NotSupportedError(f"MIOpenDriver {command}")
    flags = Flags(COMMANDS[found[1]], pairs, is_logged=is_logged, function=function)
    return COMMANDS[found[1]].read(flags, _DTYPES[found[2]]), flags.warnings
