"""A tuning report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from html import escape

from pyhipdnn._tuning.report import TuningReport, TuningResult, duration
from pyhipdnn._tuning.roofline import roofline

_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --memory: #2a7ab9; --arithmetic: #d9730d; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
svg { width: 100%; max-width: 900px; font-size: 13px; }
text { fill: currentColor; }
.grid { stroke: var(--faint); }
.roof { fill: none; stroke: currentColor; stroke-width: 2; }
.trail { stroke: gray; stroke-width: 1.5; }
circle { fill-opacity: 0.65; }
circle.memory { fill: var(--memory); }
circle.arithmetic { fill: var(--arithmetic); }
b.memory { color: var(--memory); }
b.arithmetic { color: var(--arithmetic); }
.layers { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; }
th, td { padding: 0.35rem 0.6rem; border-bottom: 1px solid var(--faint); text-align: right; vertical-align: top; }
td { white-space: nowrap; font-variant-numeric: tabular-nums; }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 18rem; }
tr:target { background: #fc03; }
code { font-size: 13px; overflow-wrap: anywhere; }
summary { cursor: pointer; }
.bar { display: block; height: 5px; margin-left: auto; background: #3a9d5d; }
.bad { color: #d33; }
"""
_HEADINGS = ("Layer", "Calls", "Share of time", "Default", "Tuned", "Gain", "Speed", "Of its limit")
_BAR_PIXELS = 80


def to_html(report: TuningReport, sources: Sequence[str]) -> str:
    results = sorted(report.results, key=lambda result: -result.calls * (result.tuned_seconds or 0))
    total = sum(result.calls * (result.tuned_seconds or 0) for result in results)
    largest_gain = max([1.25, *(result.gain or 1 for result in results)])
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Tuning on {escape(report.description)}</title>
<style>{_STYLE}</style>
<h1>Tuning on {escape(report.description)}</h1>
<p>From {", ".join(f"<code>{escape(source)}</code>" for source in sources)},
into <code>{escape(report.table)}</code>.</p>
<ul>{"".join(f"<li>{escape(line)}</li>" for line in report.summary())}</ul>
<h2>Roofline</h2>
<p>Each dot is a layer, limited by <b class="memory">memory</b> or by <b class="arithmetic">arithmetic</b>. A larger
one takes more of the time, and a line below it leads to its speed before tuning. The limits follow from the driver's
figures, or for a CPU from typical ones. A layer that sums no products counts one operation for each element of its
result.</p>
{roofline(results)}
<h2>Layers</h2>
<p>Those that take the most time come first. Open one for all its candidates. "~" marks a win within the noise.</p>
<div class="layers"><table>
<tr>{"".join(f"<th>{heading}</th>" for heading in _HEADINGS)}</tr>
{"".join(_row(number, result, total, largest_gain) for number, result in enumerate(results))}
</table></div>
</html>
"""


def _row(number: int, result: TuningResult, total: float, largest_gain: float) -> str:
    cells, seconds = [_layer(result), f"{result.calls:,}"], result.tuned_seconds
    if result.roof and seconds:
        gain = result.gain or 1
        bar = f'<span class="bar" style="width: {max(gain - 1, 0) / (largest_gain - 1) * _BAR_PIXELS:.0f}px"></span>'
        cells += [f"{result.calls * seconds / total:.1%}", duration(result.default_seconds), duration(seconds)]
        cells.append(f"{'~' * bool(result.within_noise_of)}{gain:.2f}x{bar}" if result.gain else "")
        cells += [result.roof.speed(seconds), f"{result.share_of_limit:.0%}"]
    else:
        cells += [result.status, *[""] * (len(_HEADINGS) - len(cells) - 1)]
    return f'<tr id="row{number}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>\n'


def _layer(result: TuningResult) -> str:
    entries = [result.message] if result.message else []
    for name, found in result.candidates.items():
        roles = [role for role, holder in (("chosen", result.tuned), ("default", result.default)) if holder == name]
        words = [
            duration(found.us / 1e6) if found.us else found.status,
            *roles,
            *["departs"] * found.departs,
            found.note,
        ]
        entries.append(f"{name}: {', '.join(filter(None, words))}")
    warning = ' <b class="bad">a candidate failed its check</b>' * bool(result.failures)
    listed = "".join(f"<li>{escape(entry)}</li>" for entry in entries)
    title = escape(str(result.problem).removeprefix("v1 "))
    return f"<details><summary><code>{title}</code>{warning}</summary><ul>{listed}</ul></details>"
