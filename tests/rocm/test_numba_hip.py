"""Every kernel family, in every dtype, through the real numba-hip; and how the two compilers share the work."""

import re

import amd_code
import pytest
from kernel_families import all_factories, cached, one_of_each, wide_modules

from pyhipdnn._core.tensor import FLOAT_DTYPES

RELU = "activation x=f32:64 activation=relu"
FILL_CACHE = """
import sys
from kernel_families import compiled, one_of_each
compiler, arch, step = sys.argv[1:4]
compiled(compiler, arch, [launch for dtype in sys.argv[4:] for launch in one_of_each(arch, dtype)[:: int(step)]])
"""


@pytest.mark.parametrize(
    ("arch", "dtype"), [("gfx90a", "bfloat16"), ("gfx90a", "float32"), ("gfx1100", "float16"), ("gfx1100", "float64")]
)
def test_every_family_has_its_arguments_wide_accesses_and_no_scratch_memory(rocm, arch, dtype, tmp_path):
    rocm.run_with_numba_hip("-c", FILL_CACHE, "numba-hip", arch, "1", dtype)
    found = cached("numba-hip", arch, one_of_each(arch, dtype))
    assert {launch.factory for launch, _ in found} == all_factories(dtype)
    for launch, code in found:
        assert code.compiler.startswith("numba-hip")
        amd_code.check_launchable(launch, code, arch)
        if amd_code.scratch_bytes(code):
            # With some fifty 64-bit arguments, LLVM 19 can reserve room for spills that it then keeps in registers.
            assert launch.kernel.index_dtype == "int64", launch.kernel
            assert not re.search(r"\b(scratch|buffer|flat)_(load|store)", rocm.disassemble(code, tmp_path))
    assert amd_code.check_wide_accesses(found, arch, dtype) == wide_modules(dtype)


def test_llvm_works_on_the_old_numba_that_numba_hip_needs(rocm, cache):
    rocm.run_with_numba_hip("-c", FILL_CACHE, "llvm", "gfx942", "6", *FLOAT_DTYPES)
    for dtype in FLOAT_DTYPES:
        for launch, code in cached("llvm", "gfx942", one_of_each("gfx942", dtype)[::6]):
            assert "numba 0.63" in code.compiler
            amd_code.check_launchable(launch, code, "gfx942")


def compilers_in(cache):
    return {re.search(rb'", "([\w-]+) ', path.read_bytes())[1].decode() for path in cache.rglob("*.bin")}


def test_numba_hip_stands_in_for_an_llvm_that_aborts_unless_llvm_is_named(rocm, cache, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, args: event == 'import' and args[0].endswith('amd_linker') and os.abort())\n"
    )
    command = ("-m", "pyhipdnn", "compile", RELU, "--arch", "gfx942")
    refused = rocm.run_with_numba_hip(*command, "--compiler", "llvm", check=False, PYTHONPATH=tmp_path)
    assert (refused.returncode, compilers_in(cache)) == (3, set())
    assert "Aborted" in refused.stderr
    rocm.run_with_numba_hip(*command, PYTHONPATH=tmp_path)
    assert compilers_in(cache) == {"numba-hip"}


def test_an_architecture_that_numba_hip_does_not_know_is_named(rocm, cache):
    command = ("-m", "pyhipdnn", "compile", RELU, "--arch", "gfx999", "--compiler", "numba-hip")
    finished = rocm.run_with_numba_hip(*command, check=False)
    assert finished.returncode == 2
    assert re.search("numba-hip does not know gfx999, only .*gfx90a", finished.stderr)
    assert not cache.exists()
