"""What a whole verification found."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyhipdnn._accuracy.result import Result
from pyhipdnn._core.problem import Problem
from pyhipdnn._verification.networks import NetworkResult


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings:
    device: str
    seed: int
    versions: dict[str, str]
    results: Sequence[Result]
    unverified: Sequence[Problem] = ()
    """The problems that nothing ran, or that one of our own candidates accepted and then could not run."""
    left_out: Sequence[str] = ()
    """What the input held that gave no problem: unsupported operations, and files or commands that were not read."""
    bound_factor: float = 1.0
    description: str = ""
    """Of the device, for people."""
    networks: Sequence[NetworkResult] = ()
    """Each output of each model, from end to end."""

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.failed]

    @property
    def has_failed(self) -> bool:
        return bool(self.failures) or not all(result.ok for result in self.networks)

    @property
    def passed(self) -> bool:
        """Whether something ran, nothing failed, and every problem was verified."""
        return any(result.ok for result in self.results) and not self.has_failed and not self.unverified

    @property
    def ok(self) -> bool:
        """Whether it `passed`, and nothing of the input was left out."""
        return self.passed and not self.left_out
