"""Compiling many kernels into the cache at once, for a GPU that need not be present."""

import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from pyhipdnn._core.errors import Unavailable
from pyhipdnn._core.settings import log
from pyhipdnn._devices.architectures import parse_arch
from pyhipdnn._devices.compilers import GPU_MAKERS, CompilerFailed, CompilerProcess, all_failed, compilers_for
from pyhipdnn._devices.kernel_cache import Entry
from pyhipdnn._devices.threads import thread_count
from pyhipdnn.kernels.lang.launch import Kernel

_MAX_PROCESSES = 16
"""Each takes seconds to start and about 400 MB."""


class CompilerPool:
    """The compilers for one architecture. Raises ValueError for a name that is wrong on its face."""

    def __init__(self, arch: str, compiler: str | None = None) -> None:
        try:
            self.target, self.arch = parse_arch(arch)
        except ValueError as error:
            raise ValueError(f"{error}. The llvm compiler knows {', '.join(_known_to_llvm())}") from None
        self._names = compilers_for(self.target, compiler)
        self._chains = [
            [CompilerProcess(name, self.target, self.arch) for name in self._names]
            for _ in range(min(thread_count(), _MAX_PROCESSES))
        ]

    def lacks(self, kernel: Kernel) -> bool:
        return not any(Entry(kernel, name, self.target, self.arch).read() for name in self._names)

    def require_known_architecture(self) -> None:
        """Raises ValueError if compilers start and none knows it. That none starts is left for `compile` to say."""
        answers = []
        for process in self._chains[-1]:
            try:
                known = process.architectures()
            except CompilerFailed:
                continue
            if self.arch in known:
                return
            answers.append(f"{process.name} does not know {self.arch}, only {', '.join(known)}")
        if answers:
            raise ValueError("\n".join(answers))

    def compile(self, kernels: Sequence[Kernel]) -> Iterator[None]:
        """Yields once for each kernel stored. Stops at the first Unavailable or OSError; what was stored stays."""
        idle: queue.LifoQueue[list[CompilerProcess]] = queue.LifoQueue()
        for chain in self._chains:
            idle.put(chain)

        def store(kernel: Kernel) -> None:
            chain = idle.get()
            try:
                self._store(kernel, chain)
            finally:
                idle.put(chain)

        threads = ThreadPoolExecutor(len(self._chains))
        try:
            for future in as_completed([threads.submit(store, kernel) for kernel in kernels]):
                yield future.result()
        finally:
            threads.shutdown(cancel_futures=True)
            self.close()

    def _store(self, kernel: Kernel, chain: list[CompilerProcess]) -> None:
        failures: list[Unavailable] = []
        for process in chain:
            try:
                return Entry(kernel, process.name, self.target, self.arch).write(process.compile(kernel))
            except CompilerFailed as failure:
                log.info("%s", failure)
                failures.append(failure)
        raise Unavailable(all_failed(failures))

    def close(self) -> None:
        for chain in self._chains:
            for process in chain:
                process.close()


def _known_to_llvm() -> list[str]:
    return [name for target in GPU_MAKERS for name in CompilerProcess("llvm", target, "").architectures()]
