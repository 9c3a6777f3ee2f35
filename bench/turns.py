"""Jobs that take long to get ready. They do that together, each in a process, and are then timed one at a time."""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyhipdnn._core.settings import cache_folder

Row = dict[str, Any]
Job = Callable[[], Callable[[], list[Row]]]
"""Gets ready, and returns what measures."""
_SETTLING_SECONDS = 1


def forget_tuning(folder: Path) -> None:
    """From now on this process has a cache of its own there, with the kernels of the usual one and no cost table."""
    os.environ.pop("PYHIPDNN_TABLE", None)
    folder.mkdir(exist_ok=True)
    if usual := cache_folder():
        (usual / "kernels").mkdir(parents=True, exist_ok=True)
        (folder / "kernels").symlink_to(usual / "kernels")
    os.environ["PYHIPDNN_CACHE_DIR"] = str(folder)


def _serve(job: Job, connection: Any) -> None:
    measure = job()
    connection.send("ready")
    connection.recv()
    connection.send(measure())


def in_turns(jobs: Sequence[Job], path: Path | None) -> Iterator[list[Row]]:
    """Each job's rows, which are also added to a file, one on each line. A job that fails gives none."""
    context, connections = multiprocessing.get_context("spawn"), []
    for job in jobs:
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(job, theirs)).start()
        theirs.close()
        connections.append(ours)
    are_ready = [bool(_answer(connection)) for connection in connections]
    print(f"{sum(are_ready)} of {len(jobs)} are ready to be timed", file=sys.stderr, flush=True)
    time.sleep(_SETTLING_SECONDS)
    for connection, is_ready in zip(connections, are_ready, strict=True):
        if is_ready:
            connection.send("go")
        rows = _answer(connection)
        if path:
            with path.open("a", encoding="utf-8") as file:
                file.writelines(f"{json.dumps(row)}\n" for row in rows)
        yield rows


def _answer(connection: Any) -> Any:
    try:
        return connection.recv()
    except EOFError:  # the process has printed why it ended
        return []
