"""A roofline plot in SVG: each problem's speed against its operations for each byte, under the device's limits."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from pyhipdnn._tuning.report import TuningResult

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 900, 440, 80, 20, 20, 50


class LogScale(NamedTuple):
    """From whole powers of ten to a range of pixels."""

    low: int
    high: int
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "LogScale":
        return cls(math.floor(math.log10(min(values) / 1.3)), math.ceil(math.log10(max(values) * 1.3)), start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]


def roofline(results: Sequence[TuningResult]) -> str:
    """A dot links to the row with its position in `results`."""
    timed = [
        (n, r, r.roof, r.tuned_seconds) for n, r in enumerate(results) if r.roof and r.roof.flops and r.tuned_seconds
    ]
    if not timed:
        return "<p>Nothing was timed.</p>"
    bandwidth, peaks = timed[0][2].bandwidth, sorted({roof.peak_flops for _, _, roof, _ in timed})
    intensities = [roof.flops / roof.nbytes for _, _, roof, _ in timed]
    speeds = [roof.flops / time for _, r, roof, seconds in timed for time in (seconds, r.default_seconds or seconds)]
    x = LogScale.around([*intensities, *(peak / bandwidth for peak in peaks)], _LEFT, _WIDTH - _RIGHT)
    y = LogScale.around([*speeds, *peaks, bandwidth * x.ticks[0]], _HEIGHT - _BOTTOM, _TOP)
    parts = [*_axes(x, y), *_roofs(x, y, bandwidth, peaks)]
    longest = max(r.calls * seconds for _, r, _, seconds in timed)
    for number, result, roof, seconds in sorted(timed, key=lambda each: -each[1].calls * each[3]):
        across, up = x(roof.flops / roof.nbytes), y(roof.flops / seconds)
        before = y(roof.flops / (result.default_seconds or seconds))
        radius = 3 + 8 * math.sqrt(result.calls * seconds / longest)
        parts.append(
            f'<a href="#row{number}"><title>{escape(str(result))}</title>'
            f'<line class="trail" x1="{across}" x2="{across}" y1="{before}" y2="{up}"/>'
            f'<circle class="{roof.bound_by}" cx="{across}" cy="{up}" r="{radius:.1f}"/></a>'
        )
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline plot">{"".join(parts)}</svg>'


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:g}"


def _axes(x: LogScale, y: LogScale) -> Iterator[str]:
    for tick in x.ticks:
        yield f'<line class="grid" x1="{x(tick)}" x2="{x(tick)}" y1="{y.start}" y2="{y.end}"/>'
        yield f'<text x="{x(tick)}" y="{y.start + 18}" text-anchor="middle">{_number(tick)}</text>'
    for tick in y.ticks:
        yield f'<line class="grid" x1="{x.start}" x2="{x.end}" y1="{y(tick)}" y2="{y(tick)}"/>'
        yield f'<text x="{x.start - 6}" y="{y(tick) + 4}" text-anchor="end">{_number(tick / 1e9)}</text>'
    yield f'<text x="{(x.start + x.end) / 2}" y="{_HEIGHT - 8}" text-anchor="middle">operations for each byte</text>'
    yield f'<text transform="translate(14 {(y.start + y.end) / 2}) rotate(-90)" text-anchor="middle">GFLOP/s</text>'


def _roofs(x: LogScale, y: LogScale, bandwidth: float, peaks: list[float]) -> Iterator[str]:
    first = x.ticks[0]
    for peak in peaks:
        corners = f"{x(first)},{y(bandwidth * first)} {x(peak / bandwidth)},{y(peak)} {x.end},{y(peak)}"
        yield f'<polyline class="roof" points="{corners}"/>'
        yield f'<text x="{x.end - 4}" y="{y(peak) - 6}" text-anchor="end">{peak / 1e9:,.0f} GFLOP/s</text>'
    middle = math.sqrt(first * peaks[0] / bandwidth)
    place = f'x="{x(middle) - 8}" y="{y(bandwidth * middle) - 8}"'
    yield f'<text {place} text-anchor="end">{bandwidth / 1e9:,.0f} GB/s</text>'
