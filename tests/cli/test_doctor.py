"""`pyhipdnn doctor` tells the ways in which an installation fails apart."""

import dataclasses
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pyhipdnn._cli import app, diagnoses, examination
from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices.compilers import compilers_for
from pyhipdnn._devices.host import CPU
from pyhipdnn._devices.installation import Installation, ROCm
from pyhipdnn._engines.vendor import MIOpen

PACKAGES = {"cupy-rocm-7-0": "14.2.0", "numba-hip": "0.2.1", "rocm-bindings-compiler": "10.0.0.0.1.2"}
AMD = Installation(PACKAGES, {"hip": True}, ROCm(Path("/opt/rocm"), "10.0.0"))
NO_RUNTIME = "ImportError: libamdhip64.so.7: cannot open shared object file: No such file or directory"


def amd(**changes):
    return dataclasses.replace(AMD, **changes)


def expect(finding, part, state, words):
    assert (finding.part, finding.state) == (part, state)
    assert words in f"{finding.detail} {finding.remedy}"
    assert finding.remedy


@pytest.mark.parametrize(
    ("packages", "failure", "expected"),
    [
        ({}, "No module named 'cupy'", ("CuPy", "missing", '".[rocm]"')),
        ({"cupy-cuda13x": "14.2.0"}, "cudaErrorInsufficientDriver", ("CuPy", "mismatched", "not built for AMD")),
        (PACKAGES | {"cupy": "14.0"}, "", ("CuPy", "mismatched", "pip uninstall cupy cupy-rocm-7-0")),
        (PACKAGES, NO_RUNTIME, ("CuPy", "mismatched", "needs HIP 7")),
        (PACKAGES, "hipErrorNoDevice", ("GPU", "missing", "HIP_VISIBLE_DEVICES")),
        (PACKAGES, "something new", ("CuPy", "broken", "something new")),
    ],
)
def test_why_cupy_finds_no_amd_card(packages, failure, expected):
    expect(diagnoses.cupy("hip", amd(packages=packages), failure), *expected)


@pytest.mark.parametrize(
    ("drivers", "expected"),
    [({"cuda": True}, ("CuPy", "mismatched", "newer driver")), ({}, ("GPU", "missing", "check the driver"))],
)
def test_an_old_nvidia_driver_is_not_a_missing_one(drivers, expected):
    installation = Installation({"cupy-cuda13x": "14.2.0"}, drivers, None)
    expect(diagnoses.cupy("cuda", installation, "cudaErrorInsufficientDriver"), *expected)


@pytest.mark.parametrize(
    ("installation", "state", "words"),
    [
        (amd(packages={}), "missing", '".[numba-hip]"'),
        (amd(rocm=None), "broken", "it needs ROCm"),
        (amd(rocm=ROCm(Path("/opt/rocm"), "7.1.1")), "mismatched", "for ROCm 10.0, but ROCm is 7.1.1"),
        (amd(packages=PACKAGES | {"numba-cuda": "0.30.4"}), "mismatched", "an environment of its own"),
        (AMD, "broken", "the cause"),
    ],
)
def test_why_numba_hip_fails(installation, state, words):
    finding = diagnoses.compiler("numba-hip", "hip", installation, "the cause")
    expect(finding, "numba-hip", state, words)
    assert "ROCM_PATH" not in finding.remedy  # it would take MIOpen to another ROCm than CuPy's


def test_a_card_newer_than_llvm_needs_a_newer_numba_which_numba_hip_forbids():
    finding = diagnoses.compiler("llvm", "hip", AMD, "it does not know gfx1300, only gfx942")
    expect(finding, "llvm", "mismatched", "pip uninstall numba-hip, which holds Numba back; then pip install --upgrade")


@pytest.mark.parametrize(
    ("files", "library", "kernel"),
    [
        (["lib/librocfft.so.0", "bin/hipcc"], "LD_LIBRARY_PATH=", "PATH=$ROCM_HOME/bin"),
        ([], "install the rest", "hip-dev"),
        (None, "rocm-sdk path --root", "rocm-sdk path --root"),
    ],
    ids=["off the path", "not installed", "pip packages"],
)
def test_what_cupy_needs_of_rocm(tmp_path, files, library, kernel):
    for name in files or ():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    installation = amd(rocm=ROCm(None if files is None else tmp_path, "7.1.1"))
    failure = "ImportError: librocfft.so.0: cannot open shared object file"
    expect(diagnoses.cupy("hip", installation, failure), "CuPy", "broken", library)
    expect(diagnoses.cupy_kernel("hip", installation, "no hipcc"), "CuPy kernel", "broken", kernel)


@pytest.mark.parametrize(
    ("cause", "state", "words"),
    [
        ("libMIOpen.so.1: cannot open shared object file", "missing", "miopen-hip"),
        ("librocblas.so.4: cannot open shared object file", "mismatched", "it needs librocblas.so.4"),
        ("/opt/rocm/lib/libMIOpen.so.1: undefined symbol: miopenSetTensor", "mismatched", "another release"),
        ("/opt/rocm/lib/libMIOpen.so.1: file too short", "broken", "file too short"),
    ],
)
def test_why_miopen_fails(cause, state, words):
    expect(diagnoses.library(MIOpen.calls.library_type, f"MIOpen cannot be loaded ({cause})"), "MIOpen", state, words)


def test_a_missing_driver_is_not_a_forbidden_one():
    expect(diagnoses.driver("hip", amd(drivers={})), "AMD driver", "missing", "--device /dev/kfd")
    expect(diagnoses.driver("hip", amd(drivers={"hip": False})), "AMD driver", "broken", "group")


@pytest.mark.parametrize(("inside", "version"), [("", "7.1.1"), ("core", "10.0.0")])
def test_rocm_is_read_from_its_folder(tmp_path, monkeypatch, inside, version):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    expect(diagnoses.rocm(Installation.read()), "ROCm", "missing", "ROCM_HOME")
    for name, text in {"lib/libamdhip64.so.7": "", ".info/version": f"{version}-38\n"}.items():
        (tmp_path / inside / name).parent.mkdir(parents=True)
        (tmp_path / inside / name).write_text(text)
    assert Installation.read().rocm == (tmp_path / inside, version)


@pytest.fixture
def doctor_on(monkeypatch):
    """Runs the command on a machine where CuPy finds no GPU and every compiler works."""

    def no_gpu(name):
        raise Unavailable("no GPU can be used") from RuntimeError(NO_RUNTIME)

    def run(installation):
        monkeypatch.setattr(Installation, "read", lambda: installation)
        return CliRunner().invoke(app, ["doctor"])

    monkeypatch.setattr(examination, "find_device", no_gpu)
    monkeypatch.setattr(examination, "_compiler", lambda name, *_: (diagnoses.Finding(name, "ok", ""), True))
    return run


@pytest.mark.parametrize(
    ("installation", "status", "words"),
    [
        (AMD, 1, "needs HIP 7"),
        (amd(drivers={}), 0, "there is no /dev/kfd"),
        (amd(packages={}), 1, '".[rocm]"'),
        (Installation({}, {}, None), 0, "no AMD or NVIDIA driver"),
        (Installation({"cupy-cuda13x": "14"}, {"hip": True, "cuda": True}, None), 1, "NVIDIA driver"),
    ],
)
def test_it_fails_only_for_hardware_that_is_there(doctor_on, installation, status, words):
    result = doctor_on(installation)
    assert result.exit_code == status
    assert words in result.stdout
    assert not ("AMD driver" in result.stdout and "NVIDIA driver  " in result.stdout)


def test_a_cache_that_cannot_be_written_fails(doctor_on, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PYHIPDNN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    result = doctor_on(Installation({}, {}, None))
    assert result.exit_code == 1
    assert "cannot be written" in result.stdout


def test_each_part_of_this_device_gives_the_references_convolution(device):
    result = CliRunner().invoke(app, ["doctor"])
    assert device.traits.name in result.stdout
    agreeing = [line[:15].strip() for line in result.stdout.splitlines() if "agrees with the reference" in line]
    assert {compilers_for(device.traits.target)[0], *["CuPy kernel"] * (device.kind == "gpu")} <= set(agreeing)
    assert len({"MIOpen", "cuDNN", "rocBLAS", "cuBLAS"} & set(agreeing)) == 2 * (device.kind == "gpu")


def test_a_kernel_that_runs_but_writes_nothing_fails(monkeypatch):
    monkeypatch.setattr(CPU, "load", lambda self, launch: lambda *arguments: None)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "2048 of 2048 elements of a convolution differ" in result.stdout


def test_a_wrong_compiler_name_is_bad_input(monkeypatch):
    monkeypatch.setenv("PYHIPDNN_COMPILER", "clang")
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 2
    assert "PYHIPDNN_COMPILER must be one of" in result.stderr
