"""Shares jobs among worker processes, and replaces a worker that crashes or hangs."""

import dataclasses
import functools
import os
import queue
import random
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

from pyhipdnn._accuracy.case import room_needed
from pyhipdnn._accuracy.expectations import THOROUGH
from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.children import Child, ChildEnded
from pyhipdnn._devices import Device, cpu, gpu, threads
from pyhipdnn._verification.jobs import Job, check_engines

_MOST_WORKERS = 16
_WORKER_BYTES = 1 << 30
"""A process with its compiler, or a GPU context with the vendor's library."""


def _serve(place: str, connection: Connection) -> None:
    """The worker's side. It answers a job with (result, whether it is only announced) pairs, and then with None."""
    device = cpu() if place == "cpu" else gpu(int(place))
    while True:
        for result in check_engines(connection.recv(), device, lambda pending: connection.send((pending, True))):
            connection.send((result, False))
        device.trim()  # other workers may need the memory
        connection.send(None)


class Worker:
    """Starts its process on first use, and again after a crash."""

    def __init__(self, device: Device) -> None:
        place = str(device.index) if device.kind == "gpu" else "cpu"
        self.child = Child(functools.partial(_serve, place), {"OPENBLAS_NUM_THREADS": "1"})
        self._stopped = False

    def run(self, job: Job) -> list[Result]:
        results: list[Result] = []
        while not self._stopped and (crash := self._attempt(job, results)):
            results.append(crash)
            if not crash.candidate:  # it never came to a candidate, and would crash the same way again
                break
            job = dataclasses.replace(job, done=frozenset((result.name, result.data) for result in results))
        return results

    def _attempt(self, job: Job, results: list[Result]) -> Result | None:
        """Appends the job's results, and returns the one for a crash."""
        pending = before_any = Result(problem=job.problem, engine=job.settings.engine or "", status="crashed")
        try:
            self.child.send(job)
            for result, is_pending in iter(self.child.receive, None):
                pending = result if is_pending else before_any
                results += [] if is_pending else [result]
        except ChildEnded as ending:
            return dataclasses.replace(pending, message=str(ending))
        return None

    def stop(self) -> None:
        """From any thread."""
        self._stopped = True
        self.child.kill()


def _worker_count(jobs: Sequence[Job], device: Device) -> int:
    needs = [need for job in jobs for need in room_needed(job.problem, device, THOROUGH).items()]
    free = {place: place.free_bytes() for place in {place for place, _ in needs}}
    fitting = min(free[place] // (2 * nbytes + _WORKER_BYTES) for place, nbytes in needs)
    # OMP_NUM_THREADS speaks of computing on the CPU. For a GPU the workers mostly compile.
    cores = len(os.sched_getaffinity(0)) if device.kind == "gpu" and sys.platform == "linux" else threads.thread_count()
    return max(min(cores, _MOST_WORKERS, fitting, len(jobs)), 1)


def run_jobs(jobs: Sequence[Job], device: Device, advance: Callable[[], None]) -> list[Result]:
    """The results in the order of the jobs. `advance` is called after each job."""
    workers = [Worker(device) for _ in range(_worker_count(jobs, device))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(job: Job) -> list[Result]:
        worker = idle.get()
        try:
            return worker.run(job)
        finally:
            idle.put(worker)
            advance()

    # Neighbours often need the same kernel, which two workers would then compile at the same time.
    shuffled = random.Random(0).sample(list(jobs), len(jobs))
    try:
        with ThreadPoolExecutor(len(workers)) as executor:
            try:
                found = dict(zip(shuffled, executor.map(run, shuffled), strict=True))
            finally:
                for worker in workers:
                    worker.stop()
    finally:
        for worker in workers:
            worker.child.close()
    return [result for job in jobs for result in found[job]]
