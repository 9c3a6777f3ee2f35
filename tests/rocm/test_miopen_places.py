"""The order in which MIOpen and rocBLAS are looked for. These tests need no ROCm."""

import mmap
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pyhipdnn._engines.vendor import miopen_api
from pyhipdnn._engines.vendor.miopen_api import MIOpenLibrary

NAME = "libMIOpen-of-this-test.so.1"


def locate():
    return MIOpenLibrary.__new__(MIOpenLibrary)._locate()


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """One in each place, in the order of preference."""
    files = [tmp_path / root / "lib" / NAME for root in ("the runtime's", "pip", "path", "home")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    monkeypatch.setattr(miopen_api, "SONAME", NAME)
    monkeypatch.setitem(sys.modules, "rocm_sdk", SimpleNamespace(find_libraries={"miopen": [files[1]]}.get))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "path"))
    monkeypatch.setenv("ROCM_HOME", str(tmp_path / "home"))
    return files


def test_the_rocm_that_is_running_comes_first_then_pips_then_the_variables(copies):
    runtime = copies[0].with_name("libamdhip64.so.7.0.1")
    runtime.write_bytes(b"mapped, as a loaded library is")
    assert Path(locate()) == copies[1]
    with runtime.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):
        for copy in copies:
            assert Path(locate()) == copy
            copy.unlink()
        assert locate() == NAME


@pytest.mark.parametrize("error", [ModuleNotFoundError, FileNotFoundError, UnboundLocalError])
def test_pips_rocm_without_its_libraries_is_passed_over(copies, error):
    def find_libraries(name):
        raise error

    sys.modules["rocm_sdk"].find_libraries = find_libraries
    assert Path(locate()) == copies[2]


def test_the_remedy_suits_both_kinds_of_rocm_and_points_to_no_other():
    assert [word in MIOpenLibrary.remedy for word in ("miopen-hip", "rocm[libraries]", "ROCM_PATH")] == [
        True,
        True,
        False,
    ]
