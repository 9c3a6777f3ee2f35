"""The rocBLAS binding: against the real header, the real library, and a stand-in that computes on host memory."""

import json

import pytest
from c_claims import compile_errors, has_signature
from host_as_amd import HostAsAMD
from rocm_tools import HERE
from vendor_problems import check_each

from pyhipdnn import Problem
from pyhipdnn._core import errors
from pyhipdnn._engines.blas import BLAS, libraries
from pyhipdnn._engines.blas.libraries import LOADERS, ROCBLAS_SONAMES, RocBLAS
from pyhipdnn._engines.vendor.library import Loader
from pyhipdnn._planning.choice import choose


def test_the_binding_matches_the_header(rocm):
    def errors_in(signatures):
        claims = [has_signature(RocBLAS, {"handle": "rocblas_handle"}, *pair) for pair in signatures.items()]
        return compile_errors(rocm, "rocblas/rocblas.h", claims + [f"{k} == {v}" for k, v in RocBLAS.CONSTANTS.items()])

    assert errors_in(RocBLAS.SIGNATURES) == ""
    assert "static assertion failed" in errors_in({"SetWorkspace": "handle data int"})


def test_the_real_library_accepts_the_calls_and_reads_them_as_meant(rocm):
    calls = {
        "f16:1x5x7 f16:1x7x3:0,2,14 f16:1x5x3": "--transposeA T --transposeB N -m 3 -n 5 -k 7 --alpha 1 --a_type f16_r",
        "bf16:2x5x7 bf16:2x7x3 f32:2x5x3": "--d_type f32_r --ldd 3 --stride_d 15 --batch_count 2 --compute_type f32_r",
        "f64:1x5x7:0,80,8 f64:1x7x3 f64:1x5x3": "--b_type f64_r --ldb 10 --stride_b 0 --beta 0",
    }
    finished = rocm.run_with("rocblas", HERE / "children/rocblas_calls.py", *calls, ROCBLAS_LAYER=2)
    assert [ending.rpartition(" ")[2] for ending in json.loads(finished.stdout)] == [
        "rocblas_status_invalid_pointer"
    ] * 3
    logged = [line for line in finished.stderr.splitlines() if "rocblas-bench" in line]
    for line, expected in zip(logged, calls.values(), strict=True):
        assert expected in line
        assert "--atomics_not_allowed" in line


@pytest.fixture(scope="module")
def stand_in(rocm, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("rocblas") / "lib").mkdir()
    rocm.build_stand_in("rocblas", folder / ROCBLAS_SONAMES[-1])
    return folder.parent


@pytest.fixture
def device(stand_in, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(stand_in))
    monkeypatch.setitem(LOADERS, "hip", Loader(RocBLAS))
    return HostAsAMD()


@pytest.mark.parametrize(
    "text",
    [
        "linear x=f32:2x5x7 w=f32:3x7 bias=f32:3 residual=f32:2x5x3 activation=relu",
        "linear x=f64:5x7:8,40 w=f64:3x7:-56,8",
        "linear_backward dy=f16:5x3 x=f16:5x7 w=f16:3x7",
        "matmul a=bf16:2x5x7 b=bf16:2x7x3:0,6,2 out=f32:2x5x3",
    ],
)
def test_each_product_gives_the_references_numbers(device, text):
    problem = Problem.parse(text)
    assert check_each(BLAS().candidates(problem, device), problem, device)


def test_without_it_our_own_kernel_runs_with_a_warning(device, monkeypatch):
    monkeypatch.setattr(libraries, "ROCBLAS_SONAMES", ("librocblas-that-is-not-there.so",))
    monkeypatch.setattr(errors, "_warned", set())
    with pytest.warns(errors.FallbackWarning, match="rocBLAS cannot be loaded"):
        assert choose(Problem.parse("linear x=f32:512x512 w=f32:512x512"), device).cost.candidate.engine == "numba"
