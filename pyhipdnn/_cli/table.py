"""`pyhipdnn table show | diff | merge | clear`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from pyhipdnn._cli import common
from pyhipdnn._core.errors import warn_once
from pyhipdnn._costs.differences import differences
from pyhipdnn._costs.rows import Row, encode
from pyhipdnn._costs.tables import Table, further_table, table_at, user_table

app = typer.Typer(help="Show, compare, merge or clear cost tables.", no_args_is_help=True, rich_markup_mode=None)
TableOption = Annotated[Path | None, typer.Option("--table", metavar="FILE", help="Default: the user's table.")]


def _existing(path: Path) -> Table:
    path.stat()
    table = table_at(path)
    table.check()
    return table


def _rows_of(path: Path) -> list[Row]:
    """A torn line costs one row, with a warning. But a table must not count as empty because we cannot read it."""
    table = _existing(path)
    rows, faults = table.read()
    if faults and (not rows or any(fault.is_newer for fault in faults)):
        raise ValueError(table.complaint(rows, faults))
    if faults:
        warn_once(f"{table.complaint(rows, faults)}. The other rows are used")
    return rows


@app.command()
def show(table: TableOption = None) -> None:
    """Print each problem's winner. Without --table, from the user's table and PYHIPDNN_TABLE."""
    with common.exit_statuses():
        _show(_existing(table) if table else user_table())
        if not table and (further := further_table()) and further is not user_table():
            _show(_existing(further.path))


def _show(table: Table) -> None:
    rows = table.rows()
    groups: defaultdict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        groups[", ".join([row.device, *sorted(map(" ".join, row.versions.items()))])][row.problem] = row
    width, lines = max((len(row.chosen or "") for row in rows), default=0), [f"{table.path}: {len(rows)} rows"]
    for title, newest in groups.items():
        lines.append(title)
        for row in newest.values():
            time = f"{us:.1f} us" if (us := row.us(row.chosen)) else ""
            lines.append(f"  {row.chosen or 'none':{width}} {time:>13}  {row.problem}")
    common.show("\n".join(lines))


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD")], new: Annotated[Path, typer.Argument(metavar="NEW")]
) -> None:
    """Compare the winners of two tables, and their times."""
    with common.exit_statuses():
        common.show("\n".join(differences(_rows_of(old), _rows_of(new))))


@app.command()
def merge(files: Annotated[list[Path], typer.Argument(metavar="FILE...")], table: TableOption = None) -> None:
    """Add the files' rows to a table, which keeps those that it has."""
    with common.exit_statuses():
        rows = {encode(row): row for path in files for row in _rows_of(path)}
        target = table_at(table)
        target.check()
        present = set(map(encode, target.rows()))
        new = [row for line, row in rows.items() if line not in present]
        target.save(new)
        common.show(f"{target.path}: {len(new)} rows added, {len(present | set(rows))} in all")


@app.command()
def clear(table: TableOption = None) -> None:
    """Delete a table. Compiled kernels stay."""
    with common.exit_statuses():
        target = table_at(table)
        target.check()
        common.show(f"{target.path}: {'deleted' if target.clear() else 'no such table'}")
