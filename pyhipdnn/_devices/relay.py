"""Shares short kernels among threads that stay awake between them.

Waking a thread can take longer than a layer does, above all in a virtual machine. So a helper watches for more work, in
machine code and without the GIL. It gives its core to anyone who wants it, and stops after about a millisecond on it.
"""

import ctypes
import functools
import os
import threading
from typing import Any

from llvmlite import binding as llvm

from pyhipdnn._devices import threads

_IDLE_TURNS = 4000
_WATCHING = 6
_PROGRAM = """
declare i32 @sched_yield()

; The board is {parts not taken, parts finished, parts, items, kernel, arguments, helpers watching}. The four of the
; job stay as they are while any part is unfinished, so they are read only after a part has been taken.
define internal i1 @take_part(ptr %board) {
  %left = load atomic i64, ptr %board monotonic, align 8
  %is_any = icmp sgt i64 %left, 0
  br i1 %is_any, label %claim, label %leave
claim:
  %fewer = sub i64 %left, 1
  %outcome = cmpxchg ptr %board, i64 %left, i64 %fewer acquire monotonic
  %is_ours = extractvalue {i64, i1} %outcome, 1
  br i1 %is_ours, label %run, label %leave
run:
  %at_job = getelementptr i64, ptr %board, i64 2
  %job = load {i64, i64, ptr, ptr}, ptr %at_job
  %parts = extractvalue {i64, i64, ptr, ptr} %job, 0
  %items = extractvalue {i64, i64, ptr, ptr} %job, 1
  %kernel = extractvalue {i64, i64, ptr, ptr} %job, 2
  %arguments = extractvalue {i64, i64, ptr, ptr} %job, 3
  %part = sub i64 %parts, %left
  %low = mul i64 %items, %part
  %high = add i64 %low, %items
  %first = udiv i64 %low, %parts
  %stop = udiv i64 %high, %parts
  call void %kernel(i64 %first, i64 %stop, ptr %arguments)
  %at_finished = getelementptr i64, ptr %board, i64 1
  %unused = atomicrmw add ptr %at_finished, i64 1 release
  br label %leave
leave:
  ret i1 %is_any
}

define void @lead(ptr %board, i64 %parts, i64 %items, i64 %kernel, ptr %arguments) {
  %at_finished = getelementptr i64, ptr %board, i64 1
  %a = insertvalue {i64, i64, i64, i64, ptr} zeroinitializer, i64 %parts, 1
  %b = insertvalue {i64, i64, i64, i64, ptr} %a, i64 %items, 2
  %c = insertvalue {i64, i64, i64, i64, ptr} %b, i64 %kernel, 3
  %job = insertvalue {i64, i64, i64, i64, ptr} %c, ptr %arguments, 4
  store {i64, i64, i64, i64, ptr} %job, ptr %at_finished  ; its first field says that none is finished
  store atomic i64 %parts, ptr %board release, align 8
  br label %work
work:
  %was_any = call i1 @take_part(ptr %board)
  br i1 %was_any, label %work, label %look
look:
  %finished = load atomic i64, ptr %at_finished acquire, align 8
  %is_done = icmp eq i64 %finished, %parts
  br i1 %is_done, label %leave, label %wait
wait:
  %unused = call i32 @sched_yield()
  br label %look
leave:
  ret void
}

define void @help(ptr %board, ptr %waiting_tasks, i64 %patience) {
start:
  %at_watching = getelementptr i64, ptr %board, i64 6
  %came = atomicrmw add ptr %at_watching, i64 1 monotonic
  br label %work
work:
  %turns = phi i64 [%patience, %start], [%patience, %work], [%fewer, %wait]
  %was_any = call i1 @take_part(ptr %board)
  br i1 %was_any, label %work, label %wait
wait:
  %unused = call i32 @sched_yield()
  %fewer = sub i64 %turns, 1
  %is_patient = icmp sgt i64 %fewer, 0
  %tasks = load atomic i64, ptr %waiting_tasks monotonic, align 8
  %is_free = icmp eq i64 %tasks, 0
  %stays = and i1 %is_patient, %is_free
  br i1 %stays, label %work, label %leave
leave:
  %went = atomicrmw sub ptr %at_watching, i64 1 monotonic
  ret void
}
"""


class Relay:
    def __init__(self) -> None:
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        self._code = llvm.create_mcjit_compiler(llvm.parse_assembly(_PROGRAM), machine)
        self._code.finalize_object()
        whole, pointer = ctypes.c_int64, ctypes.c_void_p
        self._lead = self._function("lead", pointer, whole, whole, whole, ctypes.c_char_p)
        self._help = self._function("help", pointer, pointer, whole)
        self._reset()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # a helper may still be watching as the interpreter ends
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _function(self, name: str, *parameters: Any) -> Any:
        return ctypes.CFUNCTYPE(None, *parameters)(self._code.get_function_address(name))

    def _reset(self) -> None:
        self._board, self._leader = (ctypes.c_int64 * (_WATCHING + 1))(), threading.Lock()
        self._watch = functools.partial(self._help, self._board, ctypes.byref(threads.pool_is_wanted), _IDLE_TURNS)

    def run(self, kernel: int, arguments: bytes, items: int, parts: int) -> bool:
        """`kernel` is an address. While another thread has the helpers, it runs nothing and returns False."""
        if self._leader.locked():
            return False
        with self._leader:
            threads.pool_is_wanted.value = False
            wanted, tasks = min(parts, threads.thread_count()) - 1, threads.tasks()
            for _ in range(wanted - self._board[_WATCHING] - tasks.qsize()):
                tasks.put(self._watch)
            self._lead(self._board, parts, items, kernel, arguments)
        return True


relay = functools.cache(Relay)
