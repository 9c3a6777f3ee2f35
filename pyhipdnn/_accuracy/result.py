"""What one check found."""

from dataclasses import dataclass
from typing import Literal

from pyhipdnn._core.problem import Problem

Status = Literal["passed", "failed", "crashed", "departed", "skipped"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """One candidate on one problem and one kind of data, or an engine's reason for not running the problem."""

    problem: Problem
    engine: str
    candidate: str = ""
    data: str = ""
    status: Status
    message: str = ""
    compared: int = 0
    """How many elements were compared with the reference. Fewer than the outputs hold means a sample."""
    error: float = 0.0
    """The largest share of its bound that any element's error takes. Above 1 is a failure, as is no result: inf."""
    ulps: float = 0.0
    """That element's error."""
    index: tuple[int, ...] = ()
    seconds: float = 0.0
    """One warm run, with its launch and the wait for it."""
    replay: str = ""
    saved: str = ""
    """The file that holds a failure's arrays."""

    @property
    def ok(self) -> bool:
        return self.status in ("passed", "departed")

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "crashed")

    @property
    def is_vendors(self) -> bool:
        return self.engine in ("miopen", "cudnn")

    @property
    def name(self) -> str:
        """As `engine=` takes it."""
        return f"{self.engine}:{self.candidate}" if self.candidate else self.engine

    def __str__(self) -> str:
        heading = f"{self.status}: {self.name} on {self.problem}" + (f" with {self.data} data" if self.data else "")
        details = [*self.message.splitlines(), *([f"replay: {self.replay}"] if self.replay else [])]
        details += [f"saved: {self.saved}"] if self.saved else []
        return "\n  ".join([heading, *details])
