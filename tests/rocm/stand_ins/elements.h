// Elements on host memory, for a library whose enum `Type` has these names for them. Any other is bfloat16.
#include <cstdint>

template <class Type, Type F64, Type F32, Type F16> struct Elements {
    static double read(const void *data, Type type, long at) {
        if (type == F64) return static_cast<const double *>(data)[at];
        if (type == F32) return static_cast<const float *>(data)[at];
        if (type == F16) return static_cast<const _Float16 *>(data)[at];
        return __builtin_bit_cast(float, uint32_t(static_cast<const uint16_t *>(data)[at]) << 16);
    }

    static void write(void *data, Type type, long at, double value) {
        uint32_t bits = __builtin_bit_cast(uint32_t, float(value));
        if (type == F64) static_cast<double *>(data)[at] = value;
        else if (type == F32) static_cast<float *>(data)[at] = value;
        else if (type == F16) static_cast<_Float16 *>(data)[at] = value;
        else static_cast<uint16_t *>(data)[at] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};
