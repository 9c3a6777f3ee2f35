// A stand-in for rocBLAS that multiplies on host memory. The real header declares each function.
#include <rocblas/rocblas.h>

#include <cstring>

#include "elements.h"

#define DONE return rocblas_status_success

namespace {
struct Handle {
    bool has_atomics = true;
    void *workspace = nullptr;
    size_t room = 0;
};
Handle &get(rocblas_handle handle) { return *reinterpret_cast<Handle *>(handle); }

using Data = Elements<rocblas_datatype, rocblas_datatype_f64_r, rocblas_datatype_f32_r, rocblas_datatype_f16_r>;
constexpr auto read = Data::read;
constexpr auto write = Data::write;
}  // namespace

const char *rocblas_status_to_string(rocblas_status) { return "refused by the stand-in"; }
rocblas_status rocblas_get_version_string(char *text, size_t) { std::strcpy(text, "4.4.0"); DONE; }
rocblas_status rocblas_create_handle(rocblas_handle *handle) { *handle = reinterpret_cast<rocblas_handle>(new Handle); DONE; }
rocblas_status rocblas_set_stream(rocblas_handle, hipStream_t) { DONE; }
rocblas_status rocblas_set_math_mode(rocblas_handle, rocblas_math_mode) { DONE; }
rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode) { get(handle).has_atomics = mode; DONE; }
rocblas_status rocblas_set_workspace(rocblas_handle handle, void *at, size_t room) { get(handle).workspace = at, get(handle).room = room; DONE; }

rocblas_status (rocblas_gemm_strided_batched_ex)(
    rocblas_handle handle, rocblas_operation of_a, rocblas_operation of_b, int m, int n, int k, const void *alpha,
    const void *a, rocblas_datatype a_type, int lda, rocblas_stride between_a,
    const void *b, rocblas_datatype b_type, int ldb, rocblas_stride between_b, const void *beta,
    const void *c, rocblas_datatype c_type, int ldc, rocblas_stride between_c,
    void *d, rocblas_datatype d_type, int ldd, rocblas_stride between_d,
    int count, rocblas_datatype compute, rocblas_gemm_algo, int32_t, uint32_t) {
    bool turns_a = of_a != rocblas_operation_none, turns_b = of_b != rocblas_operation_none;
    if (lda < (turns_a ? k : m) || ldb < (turns_b ? n : k) || ldc < m || ldd < m) return rocblas_status_invalid_size;
    if (a_type != b_type || c_type != d_type || (c_type != a_type && c_type != compute)) return rocblas_status_not_implemented;
    if (get(handle).has_atomics || !get(handle).workspace) return rocblas_status_invalid_value;
    std::memset(get(handle).workspace, 0xff, get(handle).room);
    double kept = read(beta, compute, 0);
    for (long s = 0; s < count; s++)
        for (long j = 0; j < n; j++)
            for (long i = 0; i < m; i++) {
                double sum = 0;
                for (long t = 0; t < k; t++)
                    sum += read(a, a_type, s * between_a + (turns_a ? t + i * lda : i + t * lda)) *
                           read(b, b_type, s * between_b + (turns_b ? j + t * ldb : t + j * ldb));
                sum = read(alpha, compute, 0) * sum + (kept ? kept * read(c, c_type, s * between_c + i + j * ldc) : 0);
                write(d, d_type, s * between_d + i + j * ldd, sum);
            }
    DONE;
}
