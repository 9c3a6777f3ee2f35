"""What a tuning run did, as objects, text and JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from pyhipdnn._core.problem import Problem
from pyhipdnn._costs.rows import Measurement, Row
from pyhipdnn._tuning.contest import LEAST_GAIN
from pyhipdnn._tuning.limits import Roof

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
    candidates: dict[str, Measurement] = field(default_factory=dict)
    """All of them, the fastest first."""
    calls: int = 1
    """How often the input names the problem."""
    roof: Roof | None = None

    @classmethod
    def of_row(cls, problem: Problem, status: Status, row: Row) -> "TuningResult":
        default, tuned = (us / 1e6 if (us := row.us(name)) else None for name in (row.default, row.chosen))
        failures = {name: m.note for name, m in row.measurements.items() if m.status == "failed"}
        ranked = dict(sorted(row.measurements.items(), key=lambda entry: (not entry[1].us, entry[1].us or 0)))
        return cls(problem, status, "", row.default, default, row.chosen, tuned, failures, ranked)

    @property
    def ok(self) -> bool:
        return not self.failures and self.status not in ("unsupported", "too large")

    @property
    def gain(self) -> float | None:
        return self.default_seconds / self.tuned_seconds if self.default_seconds and self.tuned_seconds else None

    @property
    def share_of_limit(self) -> float | None:
        return self.roof.least_seconds / self.tuned_seconds if self.roof and self.tuned_seconds else None

    @property
    def within_noise_of(self) -> str | None:
        """The best other candidate, if another run could as well put it first."""
        rivals = (name for name, m in self.candidates.items() if name != self.tuned and m.us and not m.departs)
        if not (self.tuned_seconds and (rival := next(rivals, None))):
            return None
        (own, own_noise), (other, other_noise) = (
            (m.us or 0, m.noise or 0) for m in map(self.candidates.__getitem__, (str(self.tuned), rival))
        )
        return rival if other - own <= max(LEAST_GAIN * other, own * own_noise + other * other_noise) else None

    def figures(self) -> dict[str, Any]:
        """Those that are one number or word."""
        roof, seconds = self.roof, self.tuned_seconds
        plain = ("status", "message", "default", "default_seconds", "tuned", "tuned_seconds", "calls")
        return {
            "problem": str(self.problem),
            **{name: getattr(self, name) for name in (*plain, "gain", "within_noise_of", "share_of_limit")},
            "bound_by": roof.bound_by if roof and seconds else None,
            "bytes_per_second": roof.nbytes / seconds if roof and seconds else None,
            "flops_per_second": roof.flops / seconds if roof and seconds else None,
        }

    def __str__(self) -> str:
        if self.message:
            lines = [f"{self.status}: {self.message}"]
        else:
            sides = (self.default, self.default_seconds), (self.tuned, self.tuned_seconds)
            default, tuned = (f"{name} {duration(seconds)}" if name else "none" for name, seconds in sides)
            lines = [f"default {default}, " + ("kept" if self.tuned == self.default else f"tuned {tuned}")]
            lines[0] += f", {self.gain:.2f}x" if self.tuned != self.default and self.gain else ""
            lines[0] += f" (within the noise of {rival})" if (rival := self.within_noise_of) else ""
        if self.roof and self.tuned_seconds:
            calls = f"; {self.calls:,} calls" * (self.calls > 1)
            share = f"{self.share_of_limit:.0%} of the {self.roof.bound_by} limit"
            lines.append(f"{self.roof.speed(self.tuned_seconds)}, {share}{calls}")
        failures = (f"{name} FAILED its check: {message}" for name, message in self.failures.items())
        return "\n    ".join([str(self.problem), *lines, *failures])


class Totals(NamedTuple):
    """Seconds, over the problems that have both times."""

    default: float
    tuned: float
    least: float

    def __str__(self) -> str:
        return f"default {duration(self.default)}, tuned {duration(self.tuned)}, {self.default / self.tuned:.2f}x"


@dataclass(frozen=True)
class TuningReport:
    device: str
    table: str
    results: tuple[TuningResult, ...]
    """One for each problem, in the order given."""
    description: str
    """Of the device, for people."""
    error: str = ""
    """What ended the run before its time, such as a full disk."""

    @property
    def ok(self) -> bool:
        """Whether some problem is tuned, none was refused, no candidate failed its check, and there was no error."""
        return any(r.tuned for r in self.results) and all(r.ok for r in self.results) and not self.error

    def totals(self, *, by_calls: bool) -> Totals:
        times = [(r.calls if by_calls else 1, r.default_seconds, r.tuned_seconds, r.roof) for r in self.results]
        weighted = [(n * a, n * b, n * roof.least_seconds) for n, a, b, roof in times if a and b and roof]
        return Totals(*(sum(each[part] for each in weighted) for part in range(3)))

    def to_json(self) -> str:
        once, weighted = self.totals(by_calls=False), self.totals(by_calls=True)
        content = {
            **{"version": FORMAT, "command": "tune", "ok": self.ok, "device": self.device, "table": self.table},
            **{"default_seconds": once.default, "tuned_seconds": once.tuned, "error": self.error},
            **{f"weighted_{name}_seconds": seconds for name, seconds in weighted._asdict().items()},
            "results": [r.figures() | {"failures": r.failures, "candidates": r.candidates} for r in self.results],
        }
        return msgspec.json.format(msgspec.json.encode(content)).decode() + "\n"

    def summary(self) -> list[str]:
        statuses = [result.status for result in self.results]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(["tuned", *statuses]))
        lines, weighted = [f"problems on {self.description}: {counts}"], self.totals(by_calls=True)
        if weighted.tuned:
            changed = sum(result.tuned != result.default for result in self.results)
            calls = sum(result.calls for result in self.results if result.gain)
            lines.append(f"total: {self.totals(by_calls=False)}; the choice changed for {changed}")
            lines.append(
                f"weighted by {calls:,} calls: {weighted}; {weighted.least / weighted.tuned:.0%} of the limits"
            )
        return [*lines, self.error] if self.error else lines

    def __str__(self) -> str:
        return "\n".join([*(str(r) for r in self.results if r.status != "unfinished"), *self.summary()])


def duration(seconds: float | None) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds else "not timed"
