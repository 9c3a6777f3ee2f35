"""The real cupy-rocm wheel over the HIP stand-in, with no ROCm at all, from a public call to the launch.

The stand-in executes nothing. Numbers come from the CPU build of each launched kernel, run on the launch's arguments.
"""

import itertools
import json
import re
import subprocess

import pytest
from rocm_tools import HERE

from pyhipdnn.kernels.lang.launch import MAX_BLOCK

CALLS = HERE / "children/public_calls.py"


@pytest.fixture
def call(rocm, cache):
    return lambda name, **variables: json.loads(rocm.run_with_cupy(CALLS, name, **variables).stdout)


@pytest.fixture
def no_compiler(tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('no Numba here')")
    return {"PYTHONPATH": tmp_path}


def assert_covers_its_range(launch):
    (first, stop), (blocks, *other_blocks), (size, *other_sizes) = launch["range"], launch["grid"], launch["block"]
    assert (blocks - 1) * size < stop - first <= blocks * size
    assert size == launch["block_argument"] <= MAX_BLOCK
    assert (other_blocks, other_sizes, launch["shared_bytes"]) == ([1, 1], [1, 1], 0)


@pytest.mark.parametrize(("arch", "wave", "units"), [("gfx90a", 64, 104), ("gfx942", 64, 304), ("gfx1100", 32, 48)])
def test_a_cold_call_compiles_loads_and_launches(call, cache, arch, wave, units):
    found = call("on_a_stream", STAND_IN_ARCH=arch)
    assert [found["traits"][name] for name in ("target", "arch", "wave", "units")] == ["hip", arch, wave, units]
    assert len(list(cache.glob("kernels/*/hip/*.bin"))) == 1
    on_stream, on_default = found["launches"]
    assert (on_stream["stream"], on_default["stream"]) == (found["stream"], 0)
    assert on_stream["pointers"] == found["pointers"]
    assert on_stream["block"][0] % wave == 0
    assert_covers_its_range(on_stream)
    assert found["is_right"]
    assert found["waits"] == 0
    assert found["compilers"] == []  # the compiler stays in its own process


def test_each_operator_gets_its_arguments_and_convolution_does_without_miopen(call):
    found = call("each_operator")
    assert all(error < 1e-5 for error in found["errors"].values()), found["errors"]
    (warning,) = found["warnings"]
    assert "MIOpen cannot be loaded" in warning


def test_a_network_runs_with_graphs_and_without(call):
    (error, launches), (replayed_error, replays) = call("a_network")
    assert max(error, replayed_error) < 1e-5
    assert (launches, replays) == (0, 2)


def test_timing_captures_the_calls_once(call):
    assert call("timing") == [[1e-3 / 4] * 2, [4, 4, 4]]


def test_miopen_stands_in_for_a_compiler_that_cannot_start(call, installations, no_compiler):
    found = call("without_kernels", **no_compiler | {"ROCM_PATH": installations["newer"]})
    assert found["error"] < 1e-4
    assert found["launches"] == 0
    (warning,) = found["warnings"]
    assert "llvm cannot compile" in warning


def test_work_goes_to_the_arrays_device(call):
    assert call("on_another_device", STAND_IN_DEVICES=2) == [1, 1, 0]


def test_captured_calls_share_a_temporary_that_nobody_else_gets(call):
    assert call("in_a_capture") == [1, False]


def test_threads_do_not_share_arguments(call):
    launched, expected = call("from_two_threads")
    assert launched == expected


def test_more_work_than_hip_takes_in_one_launch_is_split(call):
    launches = call("beyond_one_launch")
    assert launches[0]["range"][0] == 0
    assert launches[-1]["range"][1] > 2**32
    assert all(a["range"][1] == b["range"][0] for a, b in itertools.pairwise(launches))
    for launch in launches:
        assert_covers_its_range(launch)


def test_a_cache_filled_without_a_card_needs_no_compiler(rocm, call, no_compiler):
    refusal = call("without_any_engine", **no_compiler)
    assert "llvm cannot compile" in refusal
    assert "numba-hip cannot compile" in refusal
    assert "MIOpen cannot be loaded" in refusal
    rocm.run_with_cupy("-m", "pyhipdnn", "compile", "lrn x=f32:2x8x8x8 size=5", "--arch", "gfx942")
    assert call("wherever_the_arrays_lie", **no_compiler) == {"launches": 8, "compilers": []}


def test_numba_hips_code_in_the_cache_serves_unless_llvm_is_named(rocm, call, no_compiler):
    problem = "lrn x=f32:2x8x8x8 size=5"
    rocm.run_with_numba_hip("-m", "pyhipdnn", "compile", problem, "--arch", "gfx942", "--compiler", "numba-hip")
    for named in ("", "numba-hip"):
        assert call("wherever_the_arrays_lie", PYHIPDNN_COMPILER=named, **no_compiler)["launches"] == 8
    finished = rocm.run_with_cupy(
        CALLS, "wherever_the_arrays_lie", check=False, PYHIPDNN_COMPILER="llvm", **no_compiler
    )
    assert "NotSupportedError: llvm cannot compile" in finished.stderr


def test_a_named_compiler_gives_way_neither_to_llvm_nor_to_miopen(call, installations, cache):
    refusal = call("without_any_engine", PYHIPDNN_COMPILER="numba-hip", ROCM_PATH=installations["newer"])
    assert refusal.startswith("numba-hip cannot compile")
    assert not list(cache.rglob("*.bin"))


def findings(report):
    """Each part's state, detail and remedy."""
    lines = re.sub(r"\n +to fix +", " To fix: ", report).splitlines()
    return {line[:15].strip(): f"{line[15:27].strip()}: {line[27:]}" for line in lines}


def doctor(rocm, **variables):
    finished = rocm.run_with_cupy("-m", "pyhipdnn", "doctor", check=False, **variables)
    return finished.returncode, findings(finished.stdout)


def test_doctor_notices_kernels_that_do_not_run(rocm, cache):
    status, found = doctor(rocm, STAND_IN_DEVICES=2)
    assert status == 1
    assert found["GPU 1"].startswith("ok: Stand-in MI300X, gfx942")
    assert re.match("broken: llvm .* compiles for gfx942, but hipErrorNotSupported", found["llvm"])
    assert re.match("broken: .*libhiprtc.* To fix: install the rest of the same ROCm", found["CuPy kernel"])
    assert found["MIOpen"].startswith("missing")


@pytest.mark.parametrize("release", ["older", "newer"])
def test_doctor_compares_results(call, installations, release):
    found = findings(call("doctor_whose_kernels_run", ROCM_PATH=installations[release]))
    for part in ("llvm", "MIOpen"):
        assert re.fullmatch("ok: .* agrees with the reference", found[part])


def test_doctor_with_miopen_and_no_card(rocm, cache, installations):
    _, found = doctor(rocm, STAND_IN_DEVICES=0, ROCM_PATH=installations["older"])
    assert found["GPU"].startswith("missing")
    assert found["MIOpen"].startswith("ok")


def test_doctors_remedy_lets_cupy_find_a_rocm_that_is_off_the_loaders_path(rocm, cache, tmp_path):
    (tmp_path / "lib").symlink_to(rocm.require("cupy") / "stand_ins/cupy")
    _, found = doctor(rocm, ROCM_PATH=tmp_path, LD_LIBRARY_PATH="")
    assert found["CuPy"].startswith("broken: cupy-rocm-7-0 14.2.0 does not find lib")
    script = f"{found['CuPy'].partition('To fix: ')[2]}; echo $LD_LIBRARY_PATH"
    path = subprocess.check_output(["/bin/sh", "-c", script], env={}, text=True).strip()
    assert doctor(rocm, ROCM_PATH=tmp_path, LD_LIBRARY_PATH=path)[1]["CuPy"].startswith("ok")


def test_doctor_on_rocm_7_does_not_need_numba_hip(rocm, cache, tmp_path):
    for name, text in {"lib/libamdhip64.so.7": "", ".info/version": "7.1.1-38\n"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    variables = {"ROCM_PATH": tmp_path, "NUMBA_HIP_LIBCLANG_FILE": tmp_path / "none"}
    found = findings(rocm.run_with_numba_hip("-m", "pyhipdnn", "doctor", check=False, **variables).stdout)
    assert found["llvm"].startswith("ok")
    assert found["numba-hip"].startswith("mismatched: its bindings are for ROCm 10.0, but ROCm is 7.1.1")
    assert "another compiler does its work" in found["numba-hip"]
