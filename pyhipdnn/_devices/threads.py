"""The thread pool that all CPU work shares."""

import contextlib
import ctypes
import functools
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

pool_is_wanted = ctypes.c_int64()
"""Tells the helpers of `relay.py` to stop watching, and to give their threads back."""


@functools.cache
def thread_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(wanted), cores) if wanted.isdecimal() and int(wanted) else cores


@functools.cache
def tasks() -> SimpleQueue[Callable[[], None]]:
    """The pool's threads run whatever is put here. Ctrl-C within an executor's `submit` could leave it locked."""
    waiting = SimpleQueue[Callable[[], None]]()

    def serve() -> None:
        while True:
            waiting.get()()

    with contextlib.suppress(RuntimeError):  # the interpreter is shutting down, so the caller does all the work
        for _ in range(thread_count() - 1):
            threading.Thread(target=serve, name="pyhipdnn", daemon=True).start()
    return waiting


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=tasks.cache_clear)  # a child has none of its parent's threads


def split(work: Callable[[int, int], object], count: int, parts: int) -> None:
    """Run `work(first, stop)` over `parts` even ranges of `count` items, and return once none is running.

    Each thread takes the next range when it is free, so one that wakes late or shares its core does less.
    """
    ranges = deque((count * part // parts, count * (part + 1) // parts) for part in range(parts))

    def take_ranges() -> None:
        while True:
            try:
                taken = ranges.popleft()
            except IndexError:
                return
            work(*taken)

    def assist(turn: threading.Lock) -> None:
        with turn:
            try:
                take_ranges()
            except BaseException as error:
                errors.append(error)

    errors: list[BaseException] = []
    turns = [threading.Lock() for _ in range(min(parts, thread_count()) - 1)]
    try:
        for turn in turns:
            pool_is_wanted.value = True
            tasks().put(functools.partial(assist, turn))
        take_ranges()
    finally:
        # Even after Ctrl-C, no thread may still be writing once the caller frees its arrays. A helper that has not
        # started is not waited for, so a busy pool does not stall its callers.
        ranges.clear()
        for turn in turns:
            with turn:
                pass
    if errors:
        raise errors[0]
