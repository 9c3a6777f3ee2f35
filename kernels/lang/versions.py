"""Digests of the kernels' source. Cached code and measurements hold only while theirs are unchanged."""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

KERNELS = Path(__file__).parents[1]
_SIBLING_IMPORT = re.compile(rb"^from \.(\w+) import", re.MULTILINE)


@functools.cache
def language_version() -> str:
    """Of the language and the compilers, on which every kernel depends."""
    return _digest([*KERNELS.glob("lang/*.py"), *KERNELS.glob("targets/*.py")])


@functools.cache
def module_version(module: str) -> str:
    """Of one file of kernels, and the files beside it that it imports."""
    return _digest(_with_imports(KERNELS / f"{module}.py"))


def _with_imports(path: Path) -> set[Path]:
    siblings = (KERNELS / f"{name.decode()}.py" for name in _SIBLING_IMPORT.findall(path.read_bytes()))
    return {path}.union(*map(_with_imports, siblings))


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]
