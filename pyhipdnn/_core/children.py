"""Work in a process of its own, where a crash or a hang takes nothing else with it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from pyhipdnn._core.errors import describe

SILENT_SECONDS = 900.0
"""A child that says nothing for this long is taken to hang."""
_LAST_WORDS_BYTES = 4096


class ChildEnded(Exception):
    """Says how the process ended, with the last line that it printed."""


class Child:
    """A fresh interpreter that runs `serve(connection)`. It starts on first use, and again after it has ended.

    Not multiprocessing's own: that would import the user's main script again, or lose the GPU in a fork.
    """

    def __init__(self, serve: Callable[[Connection], None], variables: Mapping[str, str] | None = None) -> None:
        self._serve, self._variables = serve, variables or {}
        self._end: Callable[[], object] | None = None
        self.process: subprocess.Popen[bytes] | None = None

    def send(self, message: object) -> None:
        """Raises ChildEnded if no process can be started. Any later death shows in `receive`."""
        if not self._end:
            try:
                self._start()
            except OSError as error:
                raise ChildEnded(f"its process cannot start: {describe(error)}") from error
        with contextlib.suppress(ConnectionError):
            self._connection.send(message)

    def receive(self) -> Any:
        """The child's next message. Raises ChildEnded."""
        try:
            if self._connection.poll(SILENT_SECONDS):
                return self._connection.recv()
            cause = f"it gave no answer for {SILENT_SECONDS:g} s"
        except (EOFError, OSError):
            cause = self._cause_of_death()
        except BaseException:
            self.close()  # or the answer that is under way would pass for the next request's
            raise
        self.close()
        raise ChildEnded(cause)

    def kill(self) -> None:
        """From any thread. The one that waits in `receive` then gets ChildEnded."""
        if self.process:
            self.process.kill()

    def close(self) -> None:
        end, self._end = self._end, None
        if end:
            end()

    def _start(self) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (_end closes it)
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as children; children.main({theirs.fileno()})"],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), **self._variables},
                stdin=subprocess.PIPE,  # nothing is written; it closes when we end, however we do
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C at an interactive prompt is not meant for it
            )
        self._end = weakref.finalize(self, _end, self.process, self._connection, self._output)
        self.send(self._serve)

    def _cause_of_death(self) -> str:
        assert self.process
        status = self.process.wait()
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES, 0))
        last_words = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        ending = f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
        return ": ".join([f"its process {ending}", *last_words])


def _end(process: subprocess.Popen[bytes], connection: Connection, output: IO[bytes]) -> None:
    process.kill()  # does nothing in a forked copy of the parent, whose child it is not
    process.wait()
    assert process.stdin
    process.stdin.close()
    connection.close()
    output.close()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(descriptor: int) -> None:
    """The child's side."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(descriptor)
    try:
        connection.recv()(connection)
    except (EOFError, ConnectionError):
        pass  # the parent is gone
    except Exception as error:
        print(*describe(error).split(), file=sys.stderr, flush=True)
        os._exit(1)  # tidying up a wrecked GPU context would only add errors after the one that matters
