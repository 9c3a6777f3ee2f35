"""What a tuning run shows: as text, JSON, CSV and a page; and two tables compared."""

import csv
import html.parser
import json

import pytest
from scripted_engines import Script, cli, relu_of, world  # noqa: F401

import pyhipdnn
from pyhipdnn._devices import cpu

# ruff: noqa: F811


def test_rows_are_weighted_by_their_calls_and_keep_the_losers(world, tmp_path):
    (tmp_path / "log").write_text(f"{relu_of(1000)}\n" * 3 + relu_of(2000))
    report = json.loads(pyhipdnn.tune(tmp_path / "log", device="cpu").to_json())
    first = report["results"][0]
    assert (first["calls"], first["bound_by"]) == (3, "memory")
    assert first["bytes_per_second"] == pytest.approx(8000 / 20e-6)
    assert first["share_of_limit"] == pytest.approx(8000 / 20e-6 / cpu().traits.bandwidth)
    assert [(name, each["us"]) for name, each in first["candidates"].items()] == [
        ("numba:wide", 20),
        ("vendor:gemm", 25),
        ("numba:narrow", 30),
    ]
    assert (report["tuned_seconds"], report["weighted_tuned_seconds"]) == pytest.approx((40e-6, 80e-6))


@pytest.mark.parametrize(("us", "rival"), [(20.2, "vendor:gemm"), (25, None)])
def test_a_win_within_the_noise_is_marked(world, us, rival):
    world.vendor.scripts = {"gemm": Script(14, us)}
    [result] = pyhipdnn.tune(relu_of(100), device="cpu").results
    assert (result.within_noise_of, "within the noise" in str(result)) == (rival, bool(rival))


def test_force_measures_again_and_diff_shows_the_change(world, tmp_path):
    old, new = tmp_path / "old.jsonl", tmp_path / "new.jsonl"
    cli("tune", relu_of(100), relu_of(200), "--device", "cpu", "--table", old)
    new.write_bytes(old.read_bytes())
    world.vendor.scripts = {"gemm": Script(14, 10)}
    assert "1 known" in cli("tune", relu_of(100), "--device", "cpu", "--table", new).stdout
    assert "1 tuned" in cli("tune", relu_of(100), "--device", "cpu", "--table", new, "--force").stdout
    changed, how, summary = cli("table", "diff", old, new).stdout.splitlines()
    assert (changed, how.strip()) == (f"faster: {relu_of(100)}", "numba:wide 20.0 us -> vendor:gemm 10.0 us")
    assert "1 faster, 1 unchanged" in summary


class Elements(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, text):
        self.text += text


def test_the_page_stands_alone_and_names_stay_text(world, tmp_path):
    world.vendor.name, world.vendor.scripts = "vendor", {"<img src=x>": Script(14, 5)}
    (log := tmp_path / "<script>.log").write_text(f"{relu_of(100)}\n{relu_of(200)}\n")
    assert cli("tune", log, "--device", "cpu", "--report", tmp_path / "page.html").exit_code == 0
    page = Elements((tmp_path / "page.html").read_text())
    assert page.tags.count("circle") == 2
    assert not {"script", "img"} & set(page.tags)
    assert sorted(page.links) == ["#row0", "#row1"]
    assert all(words in page.text for words in ("<script>.log", "<img src=x>", "6.00x"))


def test_no_cell_of_the_spreadsheet_is_a_formula(world, tmp_path):
    table, sheet = tmp_path / "costs.jsonl", tmp_path / "rows.csv"
    cli("tune", relu_of(100), "--device", "cpu", "--table", table)
    table.write_text(table.read_text().replace('"default":"numba:narrow"', '"default":"=1+1"'))
    cli("tune", relu_of(100), "--device", "cpu", "--table", table, "--csv", sheet)
    [row] = csv.DictReader(sheet.read_text().splitlines())
    assert (row["default"], row["tuned"], float(row["tuned_seconds"])) == ("'=1+1", "numba:wide", 20e-6)
