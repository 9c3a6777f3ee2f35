"""What a tuning run did."""

from dataclasses import dataclass, field
from typing import Literal

import msgspec

from pyhipdnn._core.problem import Problem
from pyhipdnn._costs.rows import Row

FORMAT = 1
Status = Literal["tuned", "known", "unfinished", "unsupported", "too large"]


@dataclass(frozen=True)
class TuningResult:
    problem: Problem
    status: Status
    """"known" was in the table already; "unfinished" was left for a later run."""
    message: str = ""
    default: str | None = None
    default_seconds: float | None = None
    tuned: str | None = None
    tuned_seconds: float | None = None
    failures: dict[str, str] = field(default_factory=dict)
    """The candidates that gave a wrong result, and how."""

    @classmethod
    def of_row(cls, problem: Problem, status: Status, row: Row) -> "TuningResult":
        default, tuned = (us / 1e6 if (us := row.us(name)) else None for name in (row.default, row.chosen))
        failures = {name: m.note for name, m in row.measurements.items() if m.status == "failed"}
        return cls(problem, status, "", row.default, default, row.chosen, tuned, failures)

    @property
    def ok(self) -> bool:
        return not self.failures and self.status not in ("unsupported", "too large")

    def __str__(self) -> str:
        if self.message:
            outcome = f"{self.status}: {self.message}"
        else:
            sides = (self.default, self.default_seconds), (self.tuned, self.tuned_seconds)
            default, tuned = (f"{name} {_duration(seconds)}" if name else "none" for name, seconds in sides)
            outcome = f"default {default}, " + ("kept" if self.tuned == self.default else f"tuned {tuned}")
            if self.tuned != self.default and self.default_seconds and self.tuned_seconds:
                outcome += f", {self.default_seconds / self.tuned_seconds:.2f}x"
        failures = (f"{name} FAILED its check: {message}" for name, message in self.failures.items())
        return "\n    ".join([str(self.problem), outcome, *failures])


@dataclass(frozen=True)
class TuningReport:
    device: str
    table: str
    results: tuple[TuningResult, ...]
    """One for each problem, in the order given."""

    @property
    def ok(self) -> bool:
        """Whether some problem is tuned, none was refused, and no candidate failed its check."""
        return any(result.tuned for result in self.results) and all(result.ok for result in self.results)

    def _totals(self) -> tuple[float, float]:
        """For one call of each problem that has both times."""
        pairs = [(r.default_seconds, r.tuned_seconds) for r in self.results if r.default_seconds and r.tuned_seconds]
        return sum(default for default, _ in pairs), sum(tuned for _, tuned in pairs)

    def to_json(self) -> str:
        default, tuned = self._totals()
        head = {"version": FORMAT, "command": "tune", "ok": self.ok, "device": self.device, "table": self.table}
        results = [vars(result) | {"problem": str(result.problem)} for result in self.results]
        content = head | {"default_seconds": default, "tuned_seconds": tuned, "results": results}
        return msgspec.json.format(msgspec.json.encode(content)).decode() + "\n"

    def __str__(self) -> str:
        lines = [str(result) for result in self.results if result.status != "unfinished"]
        statuses = [result.status for result in self.results]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(["tuned", *statuses]))
        lines.append(f"problems on {self.device}: {counts}")
        default, tuned = self._totals()
        if tuned:
            changed = sum(result.tuned != result.default for result in self.results)
            lines.append(
                f"total: default {_duration(default)}, tuned {_duration(tuned)}, {default / tuned:.2f}x; "
                f"the choice changed for {changed}"
            )
        return "\n".join(lines)


def _duration(seconds: float | None) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds else "not timed"
