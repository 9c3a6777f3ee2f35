"""Which compilers serve a kind of device, and how one is run."""

import functools
import os
from multiprocessing.connection import Connection
from typing import Any

from pyhipdnn._core.children import Child, ChildEnded
from pyhipdnn._core.errors import Unavailable, describe
from pyhipdnn.kernels.lang.launch import CodeObject, Kernel
from pyhipdnn.kernels.targets import compiler_module

COMPILERS = {"hip": ("llvm", "numba-hip"), "cuda": ("numba-cuda", "llvm"), "cpu": ("numba",)}
"""For each target, the default and then the one that stands in for it."""
GPU_COMPILERS = tuple(sorted({*COMPILERS["hip"], *COMPILERS["cuda"]}))
GPU_MAKERS = {"hip": "AMD", "cuda": "NVIDIA"}


class CompilerFailed(Unavailable):
    def __init__(self, compiler: str, cause: str) -> None:
        super().__init__(f"{compiler} cannot compile kernels ({cause})")
        self.cause = cause


def named_compiler(target: str, flag: str | None = None) -> str | None:
    """The compiler that `--compiler` or else PYHIPDNN_COMPILER names for this target. Raises ValueError."""
    source, name = ("PYHIPDNN_COMPILER", os.environ.get("PYHIPDNN_COMPILER")) if flag is None else ("--compiler", flag)
    if flag is None and not name:
        return None
    if (name := str(name).strip().lower()) not in GPU_COMPILERS:
        raise ValueError(f"{source} must be one of {', '.join(GPU_COMPILERS)}, not {name!r}")
    if target == "cpu":
        return None
    if name not in COMPILERS[target]:
        serving = " and ".join(COMPILERS[target])
        raise ValueError(f"{source} names {name}, but the compilers for {GPU_MAKERS[target]} GPUs are {serving}")
    return name


def compilers_for(target: str, flag: str | None = None) -> tuple[str, ...]:
    """Those to try, in order."""
    named = named_compiler(target, flag)
    return (named,) if named else COMPILERS[target]


def all_failed(failures: list[Unavailable]) -> str:
    return f"{', and '.join(map(str, failures))}; run `pyhipdnn doctor`"


class CompilerProcess:
    """Compiles one kernel at a time, in a child process. Its methods raise CompilerFailed.

    LLVM aborts on some errors, and a GPU's compiler may load libraries that clash with CuPy's or PyTorch's.
    """

    def __init__(self, name: str, target: str, arch: str) -> None:
        self.name, self._arch = name, arch
        self.child = Child(functools.partial(_serve, name, target, arch))
        self._greeting: list[str] | str | None = None

    def architectures(self) -> list[str]:
        """All that it knows."""
        if self._greeting is None:  # a failure is kept too, since another start would cost seconds for every kernel
            self._greeting = self._ask(None)
        if isinstance(self._greeting, str):
            self.close()
            raise CompilerFailed(self.name, self._greeting)
        return self._greeting

    def compile(self, kernel: Kernel) -> CodeObject:
        if self._arch.partition(":")[0] not in (known := self.architectures()):
            raise CompilerFailed(self.name, f"it does not know {self._arch}, only {', '.join(known)}")
        answer: CodeObject | str = self._ask(kernel)
        if isinstance(answer, str):
            raise CompilerFailed(self.name, answer)
        return answer

    def close(self) -> None:
        self.child.close()

    def _ask(self, kernel: Kernel | None) -> Any:
        try:
            self.child.send(kernel)
            return self.child.receive()
        except ChildEnded as ending:
            return str(ending)


def _serve(name: str, target: str, arch: str, connection: Connection) -> None:
    """Answers a kernel with its code, and None with the known architectures. An error is answered as text."""
    while True:
        kernel = connection.recv()
        try:
            module = compiler_module(name)
            answer = module.compile_kernel(kernel, arch) if kernel else module.architectures(target)
        except Exception as error:
            answer = describe(error)
        connection.send(answer)
