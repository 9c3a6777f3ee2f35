"""Runs each side in processes of its own. All compile and check together, then they are timed one at a time."""

import contextlib
import functools
import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

import data
import sides
from cases import Blocks, Case

import pyhipdnn
from pyhipdnn._devices import Device, find_device
from pyhipdnn._devices.compilers import GPU_COMPILERS

SAMPLES, FEWEST_CALLS, CPU_TURN_SECONDS = 7, 4, 0.1
TURNS = {"gpu": 1, "cpu": 5}
"""For each side of a case. A shared CPU changes speed from one second to the next, so the median of some counts."""
SETTLING_SECONDS = 0.1
"""For some tens of milliseconds after a large case has freed its memory, a GPU's times are up to an eighth too long."""
Outcome = float | str | None
"""Seconds, what went wrong, or None if the side has no such operation."""
Worker = tuple[str, list[int], Connection, BaseProcess]
"""A side, the indices of its cases, and its process."""


def _alternatives(side: str, case: Case, device: Device, sets: int) -> list[list[sides.Call]]:
    """Lists of warm calls, the first of each checked."""
    if isinstance(case.work, Blocks):
        import blocks

        return [[blocks.checked_call(side, case.work.batch, device)]]
    if side.startswith("torch"):
        import torch_sides

        make = torch_sides.eager if side == "torch" else torch_sides.compiled
    else:
        make = sides.ours if side in ("tuned", *GPU_COMPILERS) else getattr(sides, side)
    binders, found = make(case.work, device), []
    inputs = [data.inputs(case.work, device) for _ in range(sets or 1)]
    device.synchronize()
    for bind in binders:
        with contextlib.suppress(*[pyhipdnn.NotSupportedError] * (len(binders) > 1)):
            calls = list(map(bind, inputs))
            results = [call() for call in calls[:2]]
            device.synchronize()
            if not sets or side == "tuned":  # tuning changes what runs
                data.check(case.work, inputs[0], results[0], device)
            found.append(calls)
    return found


@functools.lru_cache(1)
def _turn(side: str, case: Case, device: Device) -> Callable[[], float]:
    """A function that times the case once more."""
    timer, scale = device.time, 1.0
    if side == "copy":
        calls, moved = sides.copy_calls(case.work.nbytes, device)
        alternatives, scale = [calls], case.work.nbytes / moved
    else:
        sets = 1 if isinstance(case.work, Blocks) else data.set_count(case.work.nbytes, device)
        with pyhipdnn.benchmarking() if side == "tuned" else contextlib.nullcontext():
            alternatives = _alternatives(side, case, device, sets)
    if side.startswith("torch") and device.kind == "gpu":
        from torch_sides import time_on_gpu as timer
    samples, rounds = SAMPLES, [calls * -(-FEWEST_CALLS // len(calls)) for calls in alternatives]
    if device.kind == "cpu":
        affordable = max(int(CPU_TURN_SECONDS / timer(rounds[0][:1], 1)[0]), 1)
        samples, rounds = min(-(-affordable // len(rounds[0])), SAMPLES), [calls[:affordable] for calls in rounds]
    else:
        time.sleep(SETTLING_SECONDS)
    return lambda: scale * min(statistics.median(timer(calls, samples)) for calls in rounds)


def _attempt(side: str, case: Case, device: Device, timed: bool) -> Outcome:
    try:
        if timed:
            return _turn(side, case, device)()
        if side != "copy":
            _alternatives(side, case, device, 0)
        return 0.0
    except sides.Absent:
        return None
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip()[:200]}"


def _release(device: Device) -> None:
    with contextlib.suppress(RuntimeError):  # a peer may have broken its context
        device.trim()
        if "torch" in sys.modules and device.kind == "gpu":
            sys.modules["torch"].cuda.empty_cache()


def _work(connection: Connection, side: str, cases: list[Case], device_name: str, cache: str) -> None:
    os.environ["PYHIPDNN_CACHE_DIR"] = cache
    if side in GPU_COMPILERS:
        os.environ["PYHIPDNN_COMPILER"] = side
    device, checked = find_device(device_name), []
    if side.startswith("torch") and device.kind == "gpu":
        import torch_sides

        torch_sides.use_own_stream()
    for case in cases:
        checked.append(_attempt(side, case, device, timed=False))
        _release(device)
    connection.send("ready")
    for case, outcome in zip(cases, checked, strict=True):
        for turns_left in reversed(range(TURNS[device.kind])):
            connection.recv()
            timed = _attempt(side, case, device, timed=True) if outcome == 0.0 else outcome
            if not turns_left:
                _turn.cache_clear()
                _release(device)
            connection.send(timed)


def _breaks_torch_compile(case: Case) -> bool:
    """Its code for channels-last LRN can read outside its arrays, which costs the process all its other cases."""
    return getattr(case.work, "mode", "") == "across" and case.work.first.order != (0, 1, 2, 3)


def measure(cases: Sequence[Case], device: Device, folder: Path) -> list[dict[str, Outcome]]:
    """For each case, each side's outcome. The caches go into `folder`, so that no earlier tuning has a say."""
    by_side = defaultdict(list)
    for index, case in enumerate(cases):
        for side in case.sides:
            by_side[side, side == "torch.compile" and _breaks_torch_compile(case)].append(index)
    spare = max((os.cpu_count() or 1) // 4, 1)
    on_gpu = {"torch.compile": 2 * spare, "torch": 2, "vendor": 2} | dict.fromkeys(("ours", *GPU_COMPILERS), spare)
    shards = on_gpu if device.kind == "gpu" else {}
    context, workers = multiprocessing.get_context("spawn"), []
    for (side, _), indices in by_side.items():
        for first in range(count := min(shards.get(side, 1), len(indices))):
            ours, theirs = context.Pipe()
            mine, cache = indices[first::count], folder / ("tuned" if side == "tuned" else "untuned")
            arguments = (theirs, side, [cases[index] for index in mine], device.kind, str(cache))
            process = context.Process(target=_work, args=arguments, daemon=True)
            process.start()
            theirs.close()
            workers.append((side, mine, ours, process))

    outcomes: list[dict[str, Outcome]] = [
        dict.fromkeys(case.sides, "it was not reached, or its process ended") for case in cases
    ]
    with contextlib.suppress(KeyboardInterrupt):  # what has been measured is still worth showing
        _collect(workers, outcomes, TURNS[device.kind])
    for *_, process in workers:
        process.kill()
        process.join()
    return outcomes


def _collect(workers: list[Worker], outcomes: list[dict[str, Outcome]], repeats: int) -> None:
    start = time.perf_counter()
    for side, _, connection, _ in workers:
        with contextlib.suppress(EOFError):
            connection.recv()
            print(f"{time.perf_counter() - start:4.0f} s  checked {side}", file=sys.stderr)
    # All sides of a case in a row, so that a drift of the machine meets them alike.
    turns = sorted(
        (index, turn, n) for n, worker in enumerate(workers) for index in worker[1] for turn in range(repeats)
    )
    seen = defaultdict(list)
    for done, (index, _, number) in enumerate(turns, 1):
        side, _, connection, _ = workers[number]
        with contextlib.suppress(EOFError, ConnectionError):
            connection.send("time")
            (found := seen[index, side]).append(connection.recv())
            failures = [outcome for outcome in found if not isinstance(outcome, float)]
            outcomes[index][side] = failures[0] if failures else statistics.median(found)
        if done % 100 == 0:
            print(f"{time.perf_counter() - start:4.0f} s  timed {done} of {len(turns)}", file=sys.stderr)
