"""`pyhipdnn compile`, and the process in which a compiler can run."""

import contextlib
import dataclasses
import importlib.util
import itertools
import os
import re
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from pyhipdnn import Problem
from pyhipdnn._cli import app
from pyhipdnn._cli.precompiling import selectable_kernels
from pyhipdnn._core.errors import Unavailable
from pyhipdnn._devices.architectures import AbsentGPU
from pyhipdnn._devices.compilers import CompilerProcess
from pyhipdnn._devices.kernel_cache import Entry
from pyhipdnn._engines.blas import BLAS
from pyhipdnn._engines.handwritten import Handwritten
from pyhipdnn._engines.steps import best
from pyhipdnn._engines.vendor import CuDNN
from pyhipdnn._planning.choice import survey

RELU = "activation x=f32:1024 activation=relu"
needs_numba_cuda = pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda")


def run(*arguments):
    return CliRunner().invoke(app, ["compile", *arguments])


@pytest.mark.parametrize("arch", ["mi300x", "gfx", "sm_90a", "cpu", "", "gfx942,", "../gfx942"])
def test_a_bad_architecture_is_refused_before_any_work(arch, cache):
    result = run(RELU, "--arch", "sm_90", "--arch", arch)
    assert result.exit_code == 2
    assert "not an architecture such as gfx942" in result.stderr
    assert not cache.exists()


def test_a_bad_problem_is_refused_before_any_work(cache):
    assert run(RELU, "lrn x=f32:2x8 size=0", "--arch", "sm_90").exit_code == 2
    assert not cache.exists()


def test_an_unknown_architecture_gets_the_known_ones_and_nothing_is_written(cache):
    result = run(RELU, "--arch", "gfx942,gfx999")
    assert result.exit_code == 2
    assert re.search("llvm does not know gfx999, only .*gfx1201.*gfx942", result.stderr)
    assert not cache.exists()


@pytest.mark.parametrize(
    ("name", "words"), [("clang", "llvm, numba-cuda, numba-hip"), ("numba-cuda", "AMD GPUs are llvm and numba-hip")]
)
@pytest.mark.parametrize("source", ["--compiler", "PYHIPDNN_COMPILER"])
def test_a_wrong_compiler_gets_the_known_ones_and_nothing_is_written(cache, monkeypatch, source, name, words):
    monkeypatch.setenv("PYHIPDNN_COMPILER", "llvm" if source == "--compiler" else name)
    result = run(RELU, "--arch", "gfx942", *[source, name] * (source == "--compiler"))
    assert result.exit_code == 2
    assert all(part in result.stderr for part in (source, words))
    assert not cache.exists()


@pytest.mark.skipif(importlib.util.find_spec("numba.hip") is not None, reason="numba-hip is installed")
def test_a_named_compiler_neither_falls_back_nor_takes_anothers_code(cache):
    assert run(RELU, "--arch", "gfx942", "--compiler", "llvm").exit_code == 0
    result = run(RELU, "--arch", "gfx942", "--compiler", "numba-hip")
    assert result.exit_code == 3
    assert "numba-hip cannot compile" in result.stderr


@pytest.mark.parametrize(
    ("arch", "compiler"), [("gfx1201", "llvm"), pytest.param("sm_90", "numba-cuda", marks=needs_numba_cuda)]
)
def test_it_fills_the_cache_once_with_files_that_end_in_the_code_object(cache, monkeypatch, arch, compiler):
    monkeypatch.delenv("PYHIPDNN_COMPILER", raising=False)
    device = AbsentGPU(arch)
    kernels = set(selectable_kernels(Problem.parse(RELU), device))
    assert run(RELU, "--arch", arch).stdout.startswith(f"{arch}: {len(kernels)} kernels compiled, 0 already")
    stored = [path.read_bytes() for path in cache.rglob("*.bin")]
    expected = {Entry(kernel, compiler, device.traits.target, arch).read().binary for kernel in kernels}
    assert {content[content.index(b"\x7fELF") :] for content in stored} == expected
    next(cache.rglob("*.bin")).write_bytes(b"damaged")
    assert run(RELU, "--arch", arch).stdout.startswith(f"{arch}: 1 kernels compiled, {len(kernels) - 1} already")


def test_a_cache_that_cannot_be_written_is_an_error(cache):
    cache.touch()
    result = run(RELU, "--arch", "sm_90")
    assert result.exit_code == 2
    assert str(cache) in result.stderr


def placed_anywhere(problem):
    """Every combination of alignments for up to four operands, which is more than the command tries."""
    names = [name for name in (*problem.INPUTS, *problem.OUTPUTS) if getattr(problem, name) and name != "indices"]
    for alignments in itertools.product((2, 8, 16), repeat=min(len(names), 4)):
        pairs = zip(reversed(names), alignments, strict=False)
        yield problem.replace(**{n: dataclasses.replace(getattr(problem, n), alignment=a) for n, a in pairs})


SIXTEEN_BITS = [
    "linear x=f16:1x2048 w=f16:1000x2048 bias=f16:1000",
    "activation_backward dy=f16:8x64x7x7 x=f16:8x64x7x7 activation=gelu",
    "lrn_backward dy=f16:8x96x55x55 x=f16:8x96x55x55 size=5",
    "batchnorm x=f16:8x64x14x14:last mean=f16:64 var=f16:64 residual=f16:8x64x14x14:last activation=relu",
    "max_pool x=f16:8x32x28x28 window=3 stride=2 return_indices=true",
    "conv x=f16:8x32x28x28:last w=f16:32x1x3x3 bias=f16:32 padding=1 groups=32",
    "conv x=f16:8x32x28x28 w=f16:64x32x3x3 bias=f16:64 padding=same stride=2 activation=relu",
]


@pytest.mark.parametrize("text", SIXTEEN_BITS)
@pytest.mark.parametrize("units", [8, 304])
def test_it_foresees_any_alignment_and_any_size_of_card(text, units):
    problem, actual = Problem.parse(text), AbsentGPU("gfx942")
    foreseen = set(selectable_kernels(problem, actual))
    actual.traits = dataclasses.replace(actual.traits, units=units, bandwidth=units * 14e9)
    for placed in placed_anywhere(problem):
        for candidate in Handwritten().candidates(placed, actual):
            assert foreseen.issuperset(candidate.kernels), (placed, candidate)
        assert foreseen.issuperset(BLAS().helper_kernels(placed, actual)), placed


@pytest.mark.parametrize("text", SIXTEEN_BITS[-2:])
def test_it_foresees_what_every_engine_would_load(gpu, text):
    problem = Problem.parse(text)
    foreseen = set(selectable_kernels(problem, AbsentGPU(gpu.traits.arch)))
    candidates = survey(problem, gpu).candidates
    vendor = "miopen" if gpu.traits.target == "hip" else "cudnn"
    assert {candidate.engine for candidate in candidates if candidate.kernels} == {"numba", "blas", vendor}
    assert [str(candidate) for candidate in candidates if not foreseen.issuperset(candidate.kernels)] == []


WITHOUT_A_COMPILER = """
import sys
sys.modules["numba"] = None
import cupy, numpy, pyhipdnn
values = numpy.linspace(-1, 1, 3000, dtype="float32")
for start, out_start in ((0, 1024), (1, 1027), (0, 4)):
    buffer = cupy.asarray(values)
    out = pyhipdnn.relu(buffer[start : start + 1024], out=buffer[out_start : out_start + 1024], engine="numba")
    assert (out.get() == numpy.maximum(values[start : start + 1024], 0)).all()
"""


def test_a_filled_cache_needs_no_compiler(gpu, cache):
    assert run(RELU, "--arch", gpu.traits.arch).exit_code == 0
    finished = subprocess.run([sys.executable, "-c", WITHOUT_A_COMPILER], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_a_compiler_that_fails_dies_or_is_interrupted_costs_only_that_kernel(monkeypatch):
    kernel = best(Problem.parse(RELU), AbsentGPU("gfx942")).kernels[0]
    with contextlib.closing(CompilerProcess("llvm", "hip", "gfx942")) as compiler:
        with pytest.raises(Unavailable, match="no_such_module"):
            compiler.compile(kernel._replace(factory="no_such_module.body"))

        os.kill(compiler.child.process.pid, signal.SIGABRT)
        with pytest.raises(Unavailable, match="Aborted"):
            compiler.compile(kernel)
        assert compiler.compile(kernel).binary

        monkeypatch.setattr(compiler.child._connection, "recv", lambda: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            compiler.compile(kernel)
        assert compiler.child.process.poll() is not None  # so its late answer cannot pass for another kernel's


@pytest.mark.parametrize("units", [4, 132])
def test_a_vendors_helpers_do_not_depend_on_the_size_of_the_card(units):
    problem, typical, actual = Problem.parse(SIXTEEN_BITS[-1]), AbsentGPU("sm_90"), AbsentGPU("sm_90")
    actual.traits = dataclasses.replace(
        actual.traits, units=units, bandwidth=units * 32e9, instruction_rate=units * 25e10
    )
    assert set(CuDNN().helper_kernels(problem, actual)) == set(CuDNN().helper_kernels(problem, typical)) != set()
