"""The hipBLASLt binding: against the real header, the real library, and a stand-in that computes on host memory."""

import pytest
from c_claims import compile_errors, has_signature
from host_as_amd import HostAsAMD
from rocm_tools import HERE
from vendor_problems import check_each

from pyhipdnn import Problem
from pyhipdnn._engines.blas import libraries, with_bias
from pyhipdnn._engines.blas.libraries import ROCBLAS_SONAMES, RocBLAS
from pyhipdnn._engines.blas.with_bias import HEURISTIC_BYTES, HIPBLASLT_SONAMES, HipBLASLt
from pyhipdnn._engines.vendor.library import Loader
from pyhipdnn._planning.choice import choose

C_TYPES = {
    "handle": "hipblasLtHandle_t",
    "matmul": "hipblasLtMatmulDesc_t",
    "layout": "hipblasLtMatrixLayout_t",
    "preference": "hipblasLtMatmulPreference_t",
    "method": "hipblasLtMatmulAlgo_t*",
    "heuristic": "hipblasLtMatmulHeuristicResult_t*",
}
PREFIXES = {"OP": "HIPBLAS", "COMPUTE": "HIPBLAS", "R": "HIP", "EPILOGUE": "HIPBLASLT", "MATMUL": "HIPBLASLT"}


def test_the_binding_matches_the_header(rocm):
    claims = [has_signature(HipBLASLt, C_TYPES, *pair) for pair in HipBLASLt.SIGNATURES.items()]
    claims += [f"{PREFIXES[name.split('_')[0]]}_{name} == {value}" for name, value in HipBLASLt.CONSTANTS.items()]
    claims += [f"sizeof(hipblasLtMatmulHeuristicResult_t) <= {HEURISTIC_BYTES}"]
    claims += ["offsetof(hipblasLtMatmulHeuristicResult_t, algo) == 0"]
    assert compile_errors(rocm, "hipblaslt/hipblaslt.h", claims) == ""


def test_the_real_library_reads_the_matrices_as_meant_and_declines_without_its_kernels(rocm):
    text = "linear x=f16:50x72 w=f16:24x72 bias=f16:24"
    finished = rocm.run_with("hipblaslt", HERE / "children/hipblaslt_calls.py", text, HIPBLASLT_LOG_LEVEL=5)
    for sides in ("rows=72 cols=24 ld=72", "rows=72 cols=50 ld=72", "rows=24 cols=50 ld=24"):
        assert f"type=R_16F {sides}" in finished.stderr
    assert "hipblasLtMatmulAlgoGetHeuristic failed" in finished.stdout


@pytest.fixture(scope="module")
def stand_ins(rocm, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("hipblaslt") / "lib").mkdir()
    rocm.build_stand_in("rocblas", folder / ROCBLAS_SONAMES[-1])
    rocm.build_stand_in("hipblaslt", folder / HIPBLASLT_SONAMES[-1])
    return folder.parent


@pytest.fixture
def device(stand_ins, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(stand_ins))
    monkeypatch.setitem(libraries.LOADERS, "hip", Loader(RocBLAS))
    monkeypatch.setitem(with_bias.LOADERS, "hip", Loader(HipBLASLt))
    return HostAsAMD()


@pytest.mark.parametrize(
    "operands",
    [
        "x=f16:2x5x16 w=f16:8x16 bias=f16:8 residual=f16:2x5x8",
        "x=f32:8x12:4,32 w=f32:4x12:4,16 bias=f32:4 out=f32:8x4:32,4",
    ],
)
def test_the_product_gives_the_references_numbers(device, operands):
    problem = Problem.parse(f"linear {operands}")
    assert check_each([choose(problem, device, "blas:gemm-with-bias").cost.candidate], problem, device)


def test_without_it_or_without_a_method_rocblas_runs(device, monkeypatch):
    def chosen(dtype):
        problem = Problem.parse(f"linear x={dtype}:512x512 w={dtype}:512x512 bias={dtype}:512")
        return choose(problem, device, "blas").cost.candidate.name

    assert (chosen("f16"), chosen("bf16")) == ("gemm-with-bias", "gemm")
    monkeypatch.setattr(with_bias, "HIPBLASLT_SONAMES", ("libhipblaslt-that-is-not-there.so",))
    monkeypatch.setitem(with_bias.LOADERS, "hip", Loader(HipBLASLt))
    assert chosen("f16") == "gemm"
