"""Compiled kernels on disk. Whatever goes wrong here costs a compile, never a result."""

import functools
import hashlib
import itertools
import json
import os
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pyhipdnn._core.errors import NotSupportedError, Unavailable, describe
from pyhipdnn._core.settings import cache_folder, log, make_private_folder
from pyhipdnn._devices.compilers import CompilerFailed, CompilerProcess, all_failed, compilers_for, named_compiler
from pyhipdnn.kernels.lang.launch import CodeObject, Kernel
from pyhipdnn.kernels.lang.versions import language_version, module_version
from pyhipdnn.kernels.targets import compiler_module

Loaded = TypeVar("Loaded")
_DIGEST_BYTES = 32

compiler_lock = threading.RLock()
"""Held across a fork too, so that a child never inherits a compiler or a loader in mid-step."""


_compiler_process = functools.cache(CompilerProcess)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )
    os.register_at_fork(after_in_child=_compiler_process.cache_clear)


class Entry:
    """One kernel's place in the cache. Its file holds a digest, a line that names the symbol, and the code object."""

    def __init__(self, kernel: Kernel, compiler: str, target: str, arch: str) -> None:
        self.kernel, self.compiler, self.target, self.arch = kernel, compiler, target, arch
        source = f"{language_version()} {module_version(kernel.module)}"
        self._key = hashlib.sha256(f"{source} {compiler} {target} {arch} {kernel!r}".encode()).digest()
        folder = cache_folder()
        self._path = folder and folder / "kernels" / language_version() / target / f"{self._key.hex()[:32]}.bin"

    def read(self) -> CodeObject | None:
        if not self._path:
            return None
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != hashlib.sha256(self._key + content).digest():
            log.info("%s is damaged and will be compiled again", self._path)
            return None
        header, _, binary = content.partition(b"\n")
        return CodeObject(binary, *json.loads(header))

    def _make_place(self) -> Path:
        """The file's path, in a folder that exists. Raises OSError."""
        if not self._path:
            raise PermissionError("there is no safe cache folder; set PYHIPDNN_CACHE_DIR")
        make_private_folder(self._path.parent)
        return self._path

    def write(self, code: CodeObject) -> None:
        """All of it or nothing. Raises OSError."""
        path = self._make_place()
        content = json.dumps([code.symbol, code.compiler]).encode() + b"\n" + code.binary
        partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
                file.write(hashlib.sha256(self._key + content).digest() + content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def load_kernel(kernel: Kernel, target: str, arch: str, load: Callable[[CodeObject], Loaded]) -> Loaded:
    """Loads the kernel from the disk, or else compiles and stores it first. `load` may raise Unavailable.

    If no compiler's code loads, so does this, and another engine may take over. With a named compiler nothing may
    take over, so the error is NotSupportedError.
    """
    names, failures = compilers_for(target), dict[str, Unavailable]()
    with compiler_lock:
        for obtain, name in itertools.product((Entry.read, _compile_into), names):
            try:
                if name not in failures and (code := obtain(Entry(kernel, name, target, arch))):
                    return load(code)
            except Unavailable as failure:
                log.info("%s", failure)
                failures[name] = failure
    raise (NotSupportedError if named_compiler(target) else Unavailable)(all_failed(list(failures.values())))


def _compile_into(entry: Entry) -> CodeObject:
    log.debug("compiling %s for %s with %s", entry.kernel, entry.arch, entry.compiler)
    code = _compile(entry)
    try:
        entry.write(code)
    except OSError as error:
        log.info("a kernel could not be cached: %s", error)
    return code


def _compile(entry: Entry) -> CodeObject:
    if entry.target != "cpu":
        return _compiler_process(entry.compiler, entry.target, entry.arch).compile(entry.kernel)
    # The CPU's compiler is plain Numba, and stays here so that the CPU works where no process can be started.
    try:
        code: CodeObject = compiler_module(entry.compiler).compile_kernel(entry.kernel, entry.arch)
    except Exception as error:
        raise CompilerFailed(entry.compiler, describe(error)) from error
    return code
