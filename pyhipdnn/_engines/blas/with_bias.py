"""A product that also adds a bias and a residual, on hipBLASLt or cuBLASLt. The classic libraries cannot do that.

It gets no workspace, so it never splits a sum. The parts of a split sum may be rounded to 16 bits, and hipBLASLt
counts them in memory that all streams of a handle share.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.tensor import FULL_ALIGNMENT
from pyhipdnn._devices import Run, Stream
from pyhipdnn._engines.blas.libraries import CuBLAS, Gemm, StoredMatrices
from pyhipdnn._engines.vendor import rocm_places
from pyhipdnn._engines.vendor.base import blend
from pyhipdnn._engines.vendor.library import TYPES, Descriptor, Library, Loader, result

HIPBLASLT_SONAMES = ("libhipblaslt.so.0", "libhipblaslt.so.1")
HEURISTIC_BYTES = 128
"""Room for either library's result, which starts with the method."""


class EpilogueLibrary(Library):
    TYPES: ClassVar = TYPES | dict.fromkeys(("matmul", "layout", "preference", "method", "heuristic"), ctypes.c_void_p)
    SIGNATURES: ClassVar = {
        "Create": "handle*",
        "MatmulDescCreate": "matmul* enum enum",
        "MatmulDescDestroy": "matmul",
        "MatmulDescSetAttribute": "matmul enum data size",
        "MatrixLayoutCreate": "layout* enum uint64 uint64 int64",
        "MatrixLayoutDestroy": "layout",
        "MatmulPreferenceCreate": "preference*",
        "MatmulPreferenceDestroy": "preference",
        "MatmulPreferenceSetAttribute": "preference enum data size",
        "MatmulAlgoGetHeuristic": "handle matmul layout layout layout layout preference int heuristic int*",
        "Matmul": "handle matmul data data layout data layout data data layout data layout method data size stream",
    }
    CONSTANTS: ClassVar[dict[str, int]]
    """By the names that both headers have, after their prefixes."""
    PREFERENCES: ClassVar[dict[int, int]] = {}
    names_its_errors = False

    def _read_version(self) -> str:
        return ""  # it comes with the classic library, whose version the cost table has

    def multiplier(self, gemm: Gemm, index: int, *, has_residual: bool) -> Run:
        """For one matrix. The operands are a, b, the bias, the residual and c, which lies as the residual does."""
        api, known, (one, zero) = self.api, self.CONSTANTS, blend("float32")
        compute = known["COMPUTE_32F_FAST_TF32" if gemm.uses_tf32 else "COMPUTE_32F"]
        matmul = Descriptor(lambda made: api.MatmulDescCreate(made, compute, known["R_32F"]), api.MatmulDescDestroy)

        def describe(name: str, value: Any) -> None:
            api.MatmulDescSetAttribute(matmul, known[f"MATMUL_DESC_{name}"], ctypes.byref(value), ctypes.sizeof(value))

        for name, factor in (("TRANSA", gemm.a), ("TRANSB", gemm.b)):
            describe(name, ctypes.c_int(known["OP_T" if factor.is_transposed else "OP_N"]))
        describe("EPILOGUE", ctypes.c_int(known["EPILOGUE_BIAS"]))
        describe("BIAS_POINTER", ctypes.c_void_p(FULL_ALIGNMENT))  # the heuristic reads only its alignment
        of_a, of_b = self._layout(gemm.a, gemm.rows, gemm.terms), self._layout(gemm.b, gemm.terms, gemm.columns)
        of_c, lock = self._layout(gemm.c, gemm.rows, gemm.columns), threading.Lock()
        method = self._method(index, matmul, of_a, of_b, of_c, of_c)

        def run(pointers: Sequence[int], workspace: int, stream: Stream) -> None:
            a, b, bias, residual, c = pointers
            kept = (one, residual) if has_residual else (zero, c)
            with lock:
                describe("BIAS_POINTER", ctypes.c_void_p(bias))
                tail = (*kept, of_c, c, of_c, method, None, 0, stream.ptr)
                api.Matmul(self.handle(index), matmul, one, a, of_a, b, of_b, *tail)

        return run

    def _layout(self, stored: StoredMatrices, rows: int, columns: int) -> Descriptor:
        sides = (columns, rows) if stored.is_transposed else (rows, columns)
        described = (self.CONSTANTS[CuBLAS.DTYPES[stored.dtype]], *sides, stored.leading)
        return Descriptor(lambda made: self.api.MatrixLayoutCreate(made, *described), self.api.MatrixLayoutDestroy)

    def _method(self, index: int, *descriptors: Descriptor) -> Any:
        api, method = self.api, (ctypes.c_uint64 * (HEURISTIC_BYTES // 8))()
        preference = Descriptor(api.MatmulPreferenceCreate, api.MatmulPreferenceDestroy)
        for name, value in self.PREFERENCES.items():
            api.MatmulPreferenceSetAttribute(preference, name, ctypes.byref(ctypes.c_uint32(value)), 4)
        ask = functools.partial(api.MatmulAlgoGetHeuristic, self.handle(index), *descriptors, preference, 1, method)
        if not result(ctypes.c_int, ask):
            raise Declined(f"{self.title} has no method for this product")
        return method


class HipBLASLt(EpilogueLibrary):
    title = "hipBLASLt"
    prefix = "hipblasLt"
    remedy = "install ROCm's hipblaslt package"
    CONSTANTS: ClassVar = {
        **{"OP_N": 111, "OP_T": 112, "R_32F": 0, "R_16F": 2, "R_16BF": 14},
        **{"COMPUTE_32F": 2, "COMPUTE_32F_FAST_TF32": 6, "EPILOGUE_BIAS": 4},
        **{"MATMUL_DESC_TRANSA": 0, "MATMUL_DESC_TRANSB": 1, "MATMUL_DESC_EPILOGUE": 2, "MATMUL_DESC_BIAS_POINTER": 3},
    }

    def _locate(self) -> str:
        return rocm_places.locate("hipblaslt", *HIPBLASLT_SONAMES)


class CuBLASLt(EpilogueLibrary):
    title = "cuBLASLt"
    prefix = "cublasLt"
    remedy = CuBLAS.remedy
    CONSTANTS: ClassVar = CuBLAS.CONSTANTS | {
        "EPILOGUE_BIAS": 4,
        **{"MATMUL_DESC_TRANSA": 3, "MATMUL_DESC_TRANSB": 4, "MATMUL_DESC_EPILOGUE": 7, "MATMUL_DESC_BIAS_POINTER": 8},
    }
    PREFERENCES: ClassVar = dict.fromkeys((5, 6, 7, 8), FULL_ALIGNMENT)
    """The four matrices' alignments, which it would take for 256."""

    def _locate(self) -> str:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib("cublasLt").abs_path)


LOADERS: dict[str, Callable[[], EpilogueLibrary]] = {"hip": Loader(HipBLASLt), "cuda": Loader(CuBLASLt)}
