"""The cost table's format: JSON Lines, with one row for each time that a problem was tuned on a device."""

import codecs
from typing import Annotated, Literal, NamedTuple

import msgspec

from pyhipdnn._devices import Traits

FORMAT = 1
MARKER = b'"table_format"'

Microseconds = Annotated[float, msgspec.Meta(gt=0, le=1e18)]
Status = Literal["timed", "slow", "skipped", "declined", "failed"]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class Measurement(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What became of one candidate."""

    status: Status = "timed"
    """"slow" passed its check and was dropped after one timing; "failed" gave a wrong result."""
    us: Microseconds | None = None
    noise: float | None = None
    """The samples' interquartile range over their median."""
    estimate_us: Microseconds
    """The engine's own estimate, before any calibration."""
    departs: bool = False
    """Whether it breaks our promises, and so wins only where nothing else can run."""
    note: str = ""


class Row(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    table_format: Annotated[int, msgspec.Meta(ge=FORMAT, le=FORMAT)]
    problem: str
    device: str
    arch: str
    versions: dict[str, str]
    date: str
    default: str | None
    """The candidate that ran before this tuning."""
    chosen: str | None
    """None if no candidate passed."""
    measurements: dict[str, Measurement]
    # What the cost model compares, so that it need not parse every row's problem.
    tags: tuple[str, ...]
    sizes: tuple[Size, ...]

    @property
    def operator(self) -> str:
        return self.problem.partition(" ")[2].partition(" ")[0]

    def us(self, candidate: str | None) -> float | None:
        measurement = self.measurements.get(candidate or "")
        return measurement.us if measurement else None


class Fault(NamedTuple):
    line: int
    cause: str
    is_newer: bool
    """Whether the line is whole, but of a later format."""

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


class _AnyFormat(msgspec.Struct):
    table_format: int


_decode = msgspec.json.Decoder(Row, strict=False).decode  # other JSON tools write 1 as 1.0


def engine_of(candidate: str) -> str:
    return candidate.partition(":")[0]


def arch_of(traits: Traits) -> str:
    """The architecture without a CPU's long list of features."""
    return traits.arch.partition(":")[0]


def microseconds(seconds: float) -> float:
    """With as many digits as a timing can have, and within the format's range."""
    return float(f"{min(max(seconds * 1e6, 1e-3), 1e18):.4g}")


def encode(row: Row) -> bytes:
    return msgspec.json.encode(row)


def decode(content: bytes) -> tuple[list[Row], list[Fault]]:
    """The rows, and what is wrong with each other line that is neither blank nor a comment."""
    rows, faults = [], []
    for number, raw in enumerate(content.splitlines(), 1):
        line = raw.removeprefix(codecs.BOM_UTF8).strip()
        if line and not line.startswith(b"#"):
            try:
                rows.append(_decode(line))
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                is_newer = (found := _format_of(line)) > FORMAT
                cause = f"this release reads format {FORMAT}, not {found}" if is_newer else str(error)
                faults.append(Fault(number, cause, is_newer))
    return rows, faults


def _format_of(line: bytes) -> int:
    try:
        return msgspec.json.decode(line, type=_AnyFormat).table_format
    except (ValueError, RecursionError, msgspec.DecodeError):
        return 0
