// A stand-in for hipBLASLt that multiplies on host memory. The real header declares each function.
#include <hipblaslt/hipblaslt.h>

#include <cstring>

#include "elements.h"

#define DONE return HIPBLAS_STATUS_SUCCESS

namespace {
using Data = Elements<hipDataType, HIP_R_64F, HIP_R_32F, HIP_R_16F>;
struct Layout { hipDataType type; long rows, columns, leading; };
struct Matmul { uint64_t attributes[HIPBLASLT_MATMUL_DESC_BIAS_POINTER + 1] = {}; };
Layout &get(hipblasLtMatrixLayout_t layout) { return *reinterpret_cast<Layout *>(layout); }
uint64_t *get(hipblasLtMatmulDesc_t matmul) { return reinterpret_cast<Matmul *>(matmul)->attributes; }
}  // namespace

hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t *handle) { *handle = handle; DONE; }
hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t *made, hipblasComputeType_t, hipDataType) { *made = hipblasLtMatmulDesc_t(new Matmul); DONE; }
hipblasStatus_t hipblasLtMatmulDescDestroy(hipblasLtMatmulDesc_t matmul) { delete reinterpret_cast<Matmul *>(matmul); DONE; }
hipblasStatus_t hipblasLtMatmulDescSetAttribute(hipblasLtMatmulDesc_t matmul, hipblasLtMatmulDescAttributes_t name, const void *value, size_t size) { std::memcpy(get(matmul) + name, value, size); DONE; }
hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t *made, hipDataType type, uint64_t rows, uint64_t columns, int64_t leading) { *made = hipblasLtMatrixLayout_t(new Layout{type, long(rows), long(columns), leading}); DONE; }
hipblasStatus_t hipblasLtMatrixLayoutDestroy(hipblasLtMatrixLayout_t layout) { delete &get(layout); DONE; }
hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t *) { DONE; }
hipblasStatus_t hipblasLtMatmulPreferenceDestroy(hipblasLtMatmulPreference_t) { DONE; }
hipblasStatus_t hipblasLtMatmulPreferenceSetAttribute(hipblasLtMatmulPreference_t, hipblasLtMatmulPreferenceAttributes_t, const void *, size_t) { return HIPBLAS_STATUS_INVALID_VALUE; }

// It has no method for bfloat16.
hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(
    hipblasLtHandle_t, hipblasLtMatmulDesc_t, hipblasLtMatrixLayout_t a, hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t,
    hipblasLtMatrixLayout_t, hipblasLtMatmulPreference_t, int, hipblasLtMatmulHeuristicResult_t results[], int *count) {
    results[0] = {}, results[0].algo.data[0] = 1, *count = get(a).type != HIP_R_16BF;
    DONE;
}

hipblasStatus_t hipblasLtMatmul(
    hipblasLtHandle_t, hipblasLtMatmulDesc_t matmul, const void *alpha, const void *a, hipblasLtMatrixLayout_t of_a,
    const void *b, hipblasLtMatrixLayout_t of_b, const void *beta, const void *c, hipblasLtMatrixLayout_t of_c, void *d,
    hipblasLtMatrixLayout_t of_d, const hipblasLtMatmulAlgo_t *method, void *, size_t, hipStream_t) {
    Layout A = get(of_a), B = get(of_b), C = get(of_c), D = get(of_d);
    bool turns_a = get(matmul)[HIPBLASLT_MATMUL_DESC_TRANSA] == HIPBLAS_OP_T, turns_b = get(matmul)[HIPBLASLT_MATMUL_DESC_TRANSB] == HIPBLAS_OP_T;
    long terms = turns_a ? A.rows : A.columns;
    if (turns_a) std::swap(A.rows, A.columns);
    if (turns_b) std::swap(B.rows, B.columns);
    if (A.rows != D.rows || B.columns != D.columns || B.rows != terms || !method->data[0]) return HIPBLAS_STATUS_INVALID_VALUE;
    if (get(matmul)[HIPBLASLT_MATMUL_DESC_EPILOGUE] != HIPBLASLT_EPILOGUE_BIAS) return HIPBLAS_STATUS_NOT_SUPPORTED;
    auto bias = reinterpret_cast<const void *>(get(matmul)[HIPBLASLT_MATMUL_DESC_BIAS_POINTER]);
    double kept = Data::read(beta, HIP_R_32F, 0);
    for (long j = 0; j < D.columns; j++)
        for (long i = 0; i < D.rows; i++) {
            double sum = 0;
            for (long t = 0; t < terms; t++)
                sum += Data::read(a, A.type, turns_a ? t + i * A.leading : i + t * A.leading) *
                       Data::read(b, B.type, turns_b ? j + t * B.leading : t + j * B.leading);
            sum = Data::read(alpha, HIP_R_32F, 0) * sum + (kept ? kept * Data::read(c, C.type, i + j * C.leading) : 0);
            Data::write(d, D.type, i + j * D.leading, sum + Data::read(bias, D.type, i));
        }
    DONE;
}
