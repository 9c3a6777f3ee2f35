"""NumPy's BLAS, held to one thread while a convolution runs.

Our own threads share the copies as well as the products, and BLAS's would spin against them. Its thread count belongs
to the whole process, so the first convolution to start lowers it and the last to finish restores it.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: Any, count: int) -> None:
    # Newer threadpoolctl silently ignores every thread but the first that set OpenBLAS's count, until that is cleared.
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(count)
    clear(force=True)


class _Limit:
    def __init__(self) -> None:
        self._entrance, self._changed = threading.Lock(), threading.Condition()
        self._holders: set[object] = set()
        self._counts: list[tuple[Any, int]] = []

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        holder = object()
        try:
            with self._entrance, self._changed:
                self._holders.add(holder)
                if len(self._holders) == 1:
                    self._counts = [(library, library.get_num_threads()) for library in _libraries()]
                    for library, _ in self._counts:
                        _set_threads(library, 1)
            yield
        finally:
            with self._changed:
                self._holders.discard(holder)
                if not self._holders:
                    while self._counts:
                        _set_threads(*self._counts.pop())
                    self._changed.notify_all()

    def close(self) -> None:
        """Keep new convolutions out, and wait for those that are running."""
        self._entrance.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not self._holders)

    def open(self) -> None:
        self._entrance.release()


_limit = _Limit()
single_threaded = _limit.held
if hasattr(os, "register_at_fork"):
    # OpenBLAS tears down its state at a fork, which would hang a product in flight. Being registered later, this runs
    # before the thread pool's own hook, so the running convolutions can still hand out work.
    os.register_at_fork(before=_limit.close, after_in_parent=_limit.open, after_in_child=_limit.open)
