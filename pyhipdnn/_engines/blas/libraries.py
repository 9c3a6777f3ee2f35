"""The one product of matrices that we need from rocBLAS and cuBLAS.

rocBLAS is used directly: MIOpen needs it anyway, and hipBLAS changed this call's types between ROCm 6 and 7.
"""

import ctypes
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from pyhipdnn._engines.vendor import rocm_places
from pyhipdnn._engines.vendor.base import blend
from pyhipdnn._engines.vendor.library import Library, Loader, result

ROCBLAS_SONAMES = ("librocblas.so.4", "librocblas.so.5")
_MATRIX = "data enum int int64"
_FACTORS = f"handle enum enum int int int data {_MATRIX} {_MATRIX} data {_MATRIX}"
_SHARED = {
    "Create": "handle*",
    "SetStream": "handle stream",
    "SetWorkspace": "handle data size",
    "SetMathMode": "handle enum",
}
Multiply = Callable[[Any, int, int, int], None]
"""Takes a handle and the addresses of a, b and c."""


class StoredMatrices(NamedTuple):
    """A stack of matrices, each stored by columns, or transposed by rows. Distances count elements."""

    dtype: str
    is_transposed: bool
    leading: int
    between: int


class Gemm(NamedTuple):
    """`c = a @ b` for each of `count` matrices, where a has `rows` and `terms`."""

    count: int  # type: ignore[assignment]
    rows: int
    columns: int
    terms: int
    a: StoredMatrices
    b: StoredMatrices
    c: StoredMatrices
    uses_tf32: bool


class BLASLibrary(Library):
    CONSTANTS: ClassVar[dict[str, int]]
    DTYPES: ClassVar[dict[str, str]]
    OPERATIONS: ClassVar[tuple[str, str]]
    """The constants for a matrix as it is, and transposed."""

    def _described(self, matrices: StoredMatrices) -> tuple[int, int, int]:
        return self.CONSTANTS[self.DTYPES[matrices.dtype]], matrices.leading, matrices.between

    def _head(self, gemm: Gemm) -> tuple[int, ...]:
        operations = (self.CONSTANTS[self.OPERATIONS[factor.is_transposed]] for factor in (gemm.a, gemm.b))
        return (*operations, gemm.rows, gemm.columns, gemm.terms)

    @abstractmethod
    def multiplier(self, gemm: Gemm) -> Multiply:
        """It sums in float32 at least, and repeats bit for bit."""


class RocBLAS(BLASLibrary):
    title = "rocBLAS"
    prefix = "rocblas_"
    remedy = (
        "install ROCm's rocblas package into the ROCm that CuPy runs on, "
        "or `rocm[libraries]` of the same version if that ROCm came from pip"
    )
    SIGNATURES = _SHARED | {
        "set_atomics_mode": "handle enum",
        "get_version_string": "char* size",
        "gemm_strided_batched_ex": f"{_FACTORS} {_MATRIX} int enum enum int unsigned",
    }
    SPELLINGS: ClassVar = {
        "Create": "create_handle",
        "SetStream": "set_stream",
        "SetWorkspace": "set_workspace",
        "SetMathMode": "set_math_mode",
        "GetErrorString": "status_to_string",
    }
    CONSTANTS: ClassVar = {
        "rocblas_operation_none": 111,
        "rocblas_operation_transpose": 112,
        "rocblas_datatype_f16_r": 150,
        "rocblas_datatype_f32_r": 151,
        "rocblas_datatype_f64_r": 152,
        "rocblas_datatype_bf16_r": 168,
        "rocblas_atomics_not_allowed": 0,
        "rocblas_default_math": 0,
        "rocblas_xf32_xdl_math_op": 1,
        "rocblas_gemm_algo_standard": 0,
    }
    DTYPES: ClassVar = {
        "float16": "rocblas_datatype_f16_r",
        "bfloat16": "rocblas_datatype_bf16_r",
        "float32": "rocblas_datatype_f32_r",
        "float64": "rocblas_datatype_f64_r",
    }
    OPERATIONS = ("rocblas_operation_none", "rocblas_operation_transpose")

    def _locate(self) -> str:
        return rocm_places.locate("rocblas", *ROCBLAS_SONAMES)

    def _read_version(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.api.get_version_string(text, len(text))
        return text.value.decode(errors="replace")

    def multiplier(self, gemm: Gemm) -> Multiply:
        api, head, (one, zero), known = self.api, self._head(gemm), blend(gemm.a.dtype), self.CONSTANTS
        of_a, of_b, of_c = map(self._described, (gemm.a, gemm.b, gemm.c))
        compute = known[self.DTYPES["float64" if gemm.a.dtype == "float64" else "float32"]]
        tail = (gemm.count, compute, known["rocblas_gemm_algo_standard"], 0, 0)
        mode = known["rocblas_xf32_xdl_math_op" if gemm.uses_tf32 else "rocblas_default_math"]

        def multiply(handle: Any, a: int, b: int, c: int) -> None:
            api.set_atomics_mode(handle, known["rocblas_atomics_not_allowed"])
            api.SetMathMode(handle, mode)
            api.gemm_strided_batched_ex(handle, *head, one, a, *of_a, b, *of_b, zero, c, *of_c, c, *of_c, *tail)

        return multiply


class CuBLAS(BLASLibrary):
    title = "cuBLAS"
    prefix = "cublas"
    remedy = "install the nvidia-cublas wheel, which is part of pyhipdnn's cuda extra"
    SIGNATURES = _SHARED | {"GetProperty": "enum int*", "GemmStridedBatchedEx": f"{_FACTORS} int enum enum"}
    SPELLINGS: ClassVar = {
        **{name: f"{name}_v2" for name in ("Create", "SetStream", "SetWorkspace")},
        "GetErrorString": "GetStatusString",
    }
    CONSTANTS: ClassVar = {
        **{"OP_N": 0, "OP_T": 1, "R_32F": 0, "R_64F": 1, "R_16F": 2, "R_16BF": 14, "GEMM_DEFAULT": -1},
        **{"COMPUTE_32F": 68, "COMPUTE_64F": 70, "COMPUTE_32F_FAST_TF32": 77},
        "MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
    }
    DTYPES: ClassVar = {"float16": "R_16F", "bfloat16": "R_16BF", "float32": "R_32F", "float64": "R_64F"}
    OPERATIONS = ("OP_N", "OP_T")

    def _locate(self) -> str:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib("cublas").abs_path)

    def _read_version(self) -> str:
        return ".".join(str(result(ctypes.c_int, self.api.GetProperty, part)) for part in range(3))

    def multiplier(self, gemm: Gemm) -> Multiply:
        api, head, (one, zero), known = self.api, self._head(gemm), blend(gemm.a.dtype), self.CONSTANTS
        of_a, of_b, of_c = map(self._described, (gemm.a, gemm.b, gemm.c))
        compute = "64F" if gemm.a.dtype == "float64" else "32F_FAST_TF32" if gemm.uses_tf32 else "32F"
        tail = (gemm.count, known[f"COMPUTE_{compute}"], known["GEMM_DEFAULT"])

        def multiply(handle: Any, a: int, b: int, c: int) -> None:
            api.SetMathMode(handle, known["MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"])
            api.GemmStridedBatchedEx(handle, *head, one, a, *of_a, b, *of_b, zero, c, *of_c, *tail)

        return multiply


LOADERS: dict[str, Callable[[], BLASLibrary]] = {"hip": Loader(RocBLAS), "cuda": Loader(CuBLAS)}
