// A stand-in for MIOpen that computes on host memory and refuses what MIOpen refuses or would get wrong.
//
// It has only the calls that pyhipdnn makes. The runs that take an algorithm, and fail without an earlier Find on the
// same handle, are left out, so that using one is an error. With -DNEWER it also has the calls of ROCm 7.
#include <miopen/miopen.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#define REQUIRE(condition) \
    if (!(condition)) return std::fprintf(stderr, "stand-in: %s needs %s\n", __func__, #condition), miopenStatusBadParm
#define DONE return miopenStatusSuccess

extern "C" {
// For the tests to read.
std::atomic<int> handles_made, descriptors_alive, stream_changes, finds, policy_in_find, policy_now = 1, math_type = -1;
std::atomic<int> measured_finds, last_run_was_deterministic;
void *stream_of_last_run;
// For the tests to set.
int find_fails;
// Lists that replace the usual one, by whether the data is float32 and whether the channels are last. Id 0 ends each.
miopenConvSolution_t given_solutions[2][2][8];
}

namespace {
using Index = std::array<long, 5>;
using Shape = std::vector<long>;

struct Counted {
    Counted() { descriptors_alive++; }
    ~Counted() { descriptors_alive--; }
};

struct Tensor : Counted {
    miopenDataType_t type;
    Shape shape, steps;
    bool last = false, packed = false;

    long size() const { return count(0); }
    long count(size_t axis) const { return axis < shape.size() ? shape[axis] * count(axis + 1) : 1; }
    long offset(const Index &index) const {
        long sum = 0;
        for (size_t axis = 0; axis < shape.size(); axis++) sum += shape[axis] > 1 ? index[axis] * steps[axis] : 0;
        return sum;
    }
    float round(float value) const { return type == miopenHalf ? float(_Float16(value)) : value; }
    float get(const void *data, const Index &index) const {
        if (type == miopenFloat) return static_cast<const float *>(data)[offset(index)];
        if (type == miopenHalf) return static_cast<const _Float16 *>(data)[offset(index)];
        return __builtin_bit_cast(float, uint32_t(static_cast<const uint16_t *>(data)[offset(index)]) << 16);
    }
    void set(void *data, const Index &index, float value) const {
        uint32_t bits = __builtin_bit_cast(uint32_t, value);
        if (type == miopenFloat) static_cast<float *>(data)[offset(index)] = value;
        else if (type == miopenHalf) static_cast<_Float16 *>(data)[offset(index)] = value;
        else static_cast<uint16_t *>(data)[offset(index)] = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    template <class Visit> void each(Visit visit) const {
        for (long flat = 0, total = size(); flat < total; flat++) {
            Index index{};
            for (long axis = shape.size() - 1, rest = flat; axis >= 0; rest /= shape[axis--]) index[axis] = rest % shape[axis];
            visit(index);
        }
    }
    bool same(const Tensor &other) const { return type == other.type && shape == other.shape && steps == other.steps; }
    bool is_nchw() const { return packed && !last && shape.size() == 4; }
};

struct Convolution : Counted {
    Shape padding, stride, dilation;
    int groups = 1, deterministic = 0, alternative_half = -1, math = -1, find_mode = 5;
};
struct Lrn : Counted {
    bool across;
    long size;
    float alpha, beta, k;
};
struct Pooling : Counted {
    int mode;
    Shape window, padding, stride;
    bool has_wide_indices, has_image_indices;
};
struct Activation : Counted {
    int mode;
    float a, b, g;
};
struct Handle {
    void *stream = nullptr;
    int policy = 1;
    std::mutex busy;
    // As in MIOpen, a solution stays as deterministic as it was when it first ran on this handle.
    std::map<std::pair<std::vector<Shape>, uint64_t>, int> prepared;
};

Tensor &get(miopenTensorDescriptor_t d) { return *reinterpret_cast<Tensor *>(d); }
Convolution &get(miopenConvolutionDescriptor_t d) { return *reinterpret_cast<Convolution *>(d); }
Lrn &get(miopenLRNDescriptor_t d) { return *reinterpret_cast<Lrn *>(d); }
Pooling &get(miopenPoolingDescriptor_t d) { return *reinterpret_cast<Pooling *>(d); }
Activation &get(miopenActivationDescriptor_t d) { return *reinterpret_cast<Activation *>(d); }
Handle &get(miopenHandle_t d) { return *reinterpret_cast<Handle *>(d); }

bool plain(const void *alpha, const void *beta) { return *(const float *)alpha == 1 && *(const float *)beta == 0; }
bool aligned(const void *data) { return data && uintptr_t(data) % 16 == 0; }

#define RUN_ON(handle)                                            \
    std::unique_lock only_user(get(handle).busy, std::try_to_lock); \
    REQUIRE(only_user.owns_lock());                               \
    stream_of_last_run = get(handle).stream

// Pooling

bool pools(const Pooling &p, const Tensor &x, const Tensor &y) {
    Shape shape{x.shape[0], x.shape[1]};
    for (size_t a = 0; a < p.window.size(); a++) shape.push_back((x.shape[a + 2] + 2 * p.padding[a] - p.window[a]) / p.stride[a] + 1);
    return x.packed && y.packed && !x.last && !y.last && x.type == y.type && x.type != miopenBFloat16 && y.shape == shape;
}

// The elements of x in one window, and the number that their sum is divided by.
std::pair<std::vector<Index>, float> taps(const Pooling &p, const Tensor &x, const Index &iy) {
    Tensor window;
    window.shape = p.window;
    std::vector<Index> found;
    window.each([&](const Index &tap) {
        Index ix = iy;
        for (size_t a = 0; a < p.window.size(); a++) {
            ix[a + 2] = iy[a + 2] * p.stride[a] - p.padding[a] + tap[a];
            if (ix[a + 2] < 0 || ix[a + 2] >= x.shape[a + 2]) return;
        }
        found.push_back(ix);
    });
    return {found, p.mode == miopenPoolingAverage ? found.size() : window.size()};
}

// Convolution

enum Direction { Forward, BackwardData, BackwardWeights };

Shape response_shape(const Convolution &c, const Tensor &x, const Tensor &w) {
    Shape shape{x.shape[0], w.shape[0]};
    for (size_t a = 0; a < c.stride.size(); a++)
        shape.push_back(std::max((x.shape[a + 2] + 2 * c.padding[a] - c.dilation[a] * (w.shape[a + 2] - 1) - 1) / c.stride[a] + 1, 1l));
    return shape;
}

std::set<std::vector<Shape>> found_problems;

struct Problem {
    Direction direction;
    Tensor &x, &w, &y;
    Convolution &c;

    // The inputs come as (w, x) forward, else as (dy, w) and (dy, x).
    Problem(Direction d, Tensor &a, Tensor &b, Convolution &c, Tensor &out)
        : direction(d), x(d == BackwardData ? out : b), w(d == Forward ? a : d == BackwardData ? b : out), y(d == Forward ? out : a), c(c) {}

    miopenStatus_t check() const {
        REQUIRE((c.stride.size() == 2 || c.stride.size() == 3) && x.shape.size() == c.stride.size() + 2);
        for (Tensor *t : {&x, &w, &y}) REQUIRE(t->packed && t->last == x.last && t->type == x.type && t->shape.size() == x.shape.size());
        REQUIRE(x.shape[1] == w.shape[1] * c.groups && y.shape == response_shape(c, x, w));
        REQUIRE(x.type != miopenHalf || c.alternative_half == 0);
        DONE;
    }
    std::vector<Shape> key() const { return {{direction, x.last, x.type}, x.shape, w.shape, y.shape}; }
    size_t workspace() const { return 4 * y.size() + 1000; }

    std::vector<miopenConvSolution_t> solutions() const {
        std::vector<miopenConvSolution_t> all;
        for (auto *given = given_solutions[x.type == miopenFloat][x.last]; given->solution_id; given++) all.push_back(*given);
        if (!all.empty()) return all;
        if (found_problems.count(key())) all.push_back({1, 0, 137, miopenConvolutionAlgoImplicitGEMM});
        if (!c.deterministic) all.push_back({10, workspace(), 107, miopenConvolutionAlgoImplicitGEMM});
        if (!x.last) all.push_back({20, workspace(), 84, miopenConvolutionAlgoWinograd});
        all.push_back({1000, 0, 85u + direction, miopenConvolutionAlgoDirect});
        return all;
    }
    miopenStatus_t need(uint64_t id, size_t *bytes) const {
        if (auto status = check()) return status;
        for (auto solution : solutions())
            if (solution.solution_id == id) return *bytes = solution.workspace_size, miopenStatusSuccess;
        REQUIRE(!"an applicable solution");
    }

    void run(const void *a, const void *b, void *out, bool rounds_after_each_image) const {
        Tensor &result = direction == Forward ? y : direction == BackwardData ? x : w;
        std::vector<double> sums(result.size());
        long per_group = w.shape[0] / c.groups;
        Tensor one_filter;
        one_filter.shape = w.shape, one_filter.shape[0] = 1;
        y.each([&](const Index &iy) {
            if (rounds_after_each_image && iy == Index{iy[0]})
                w.each([&](const Index &iw) { w.set(out, iw, sums[w.offset(iw)]), sums[w.offset(iw)] = w.get(out, iw); });
            one_filter.each([&](Index iw) {
                iw[0] = iy[1];
                Index ix{iy[0], iy[1] / per_group * w.shape[1] + iw[1]};
                for (size_t s = 0; s < c.stride.size(); s++) {
                    ix[s + 2] = iy[s + 2] * c.stride[s] - c.padding[s] + iw[s + 2] * c.dilation[s];
                    if (ix[s + 2] < 0 || ix[s + 2] >= x.shape[s + 2]) return;
                }
                if (direction == Forward) sums[y.offset(iy)] += double(w.get(a, iw)) * x.get(b, ix);
                else if (direction == BackwardData) sums[x.offset(ix)] += double(y.get(a, iy)) * w.get(b, iw);
                else sums[w.offset(iw)] += double(y.get(a, iy)) * x.get(b, ix);
            });
        });
        result.each([&](const Index &index) { result.set(out, index, sums[result.offset(index)]); });
    }

    miopenStatus_t immediate(miopenHandle_t handle, const void *a, const void *b, void *out, void *room, size_t bytes, uint64_t id) const {
        RUN_ON(handle);
        size_t needed;
        if (auto status = need(id, &needed)) return status;
        REQUIRE(aligned(a) && aligned(b) && aligned(out) && bytes >= needed && !room == !bytes);
        if (room) std::memset(room, 0xff, bytes);
        math_type = c.math;
        last_run_was_deterministic = get(handle).prepared.try_emplace({key(), id}, c.deterministic).first->second;
        run(a, b, out, id == 101 || id == 102);
        DONE;
    }

    miopenStatus_t find(miopenHandle_t handle, const void *a, const void *b, void *out, int *count, void *room, size_t bytes) const {
        finds++, policy_in_find = get(handle).policy;
        if (find_fails) return miopenStatusAllocFailed;
        REQUIRE(bytes >= workspace() && !c.deterministic);  // the record would lack the other solutions for all callers
        measured_finds += c.find_mode == miopenConvolutionFindModeNormal;
        found_problems.insert(key());
        *count = 0;
        return immediate(handle, a, b, out, room, bytes, solutions()[0].solution_id);
    }
};

// Activations, in the precision of the data, with MIOpen's masks and clips.

float activate(const Activation &f, const Tensor &t, float x) {
    float a = t.round(f.a), b = t.round(f.b), base = a + b * x;
    switch (f.mode) {
    case miopenActivationLOGISTIC: return 1 / t.round(1 + t.round(std::exp(-x)));
    case miopenActivationTANH: return b * t.round(std::tanh(t.round(a * x)));
    case miopenActivationRELU: return x * (x > 0);
    case miopenActivationSOFTRELU: return std::max(x, 0.f) + std::log(t.round(1 + std::exp(-std::abs(x))));
    case miopenActivationABS: return std::abs(x);
    case miopenActivationPOWER: return base <= 1e-6f ? 0 : std::pow(base, f.g);
    case miopenActivationCLIPPEDRELU: return std::fmin(a, std::fmax(x, 0));
    case miopenActivationLEAKYRELU: return x * (x > 0 ? 1 : a);
    case miopenActivationELU: return x > 0 ? x : a * (t.round(std::exp(x)) - 1);
    case 10: return std::fmax(a, std::fmin(b, x));
    default: return x;
    }
}

float gradient(const Activation &f, const Tensor &t, float x, float y, float dy) {
    float a = t.round(f.a), b = t.round(f.b);
    switch (f.mode) {
    case miopenActivationLOGISTIC: return t.round(dy * y) * t.round(1 - y);
    case miopenActivationTANH: return t.round(dy * a) * t.round(b - t.round(t.round(y * y) / b));
    case miopenActivationRELU: return dy * (x > 0);
    case miopenActivationSOFTRELU: return dy / (1 + std::exp(-std::fmin(x, 50)));
    case miopenActivationABS: return x > 0 ? dy : -dy;
    case miopenActivationPOWER: return b * f.g * y / (a + b * x);  // without dy, as in MIOpen
    case miopenActivationCLIPPEDRELU: return dy * (x > 0 && x <= a);
    case miopenActivationLEAKYRELU: return dy * (x > 0 ? 1 : a);
    case miopenActivationELU: return dy * (x > 0 ? 1 : y + a);
    case 10: return dy * (x > a && x <= b);
    default: return dy;
    }
}

// The sum of `term` from `below` under the index to `above` over it.
float window(const Lrn &l, const Tensor &t, Index at, long below, long above, std::function<float(const Index &)> term) {
    float sum = 0;
    for (long i = -below; i <= above; i++)
        for (long j = l.across ? 0 : -below; j <= (l.across ? 0 : above); j++) {
            Index other = at;
            long axis = l.across ? 1 : 2;
            other[axis] += i, other[3] += j;
            if (other[axis] >= 0 && other[axis] < t.shape[axis] && other[3] >= 0 && other[3] < t.shape[3])
                sum = t.round(sum + t.round(term(other)));
        }
    return sum;
}

float area(const Lrn &l) { return l.across ? l.size : l.size * l.size; }
float power(const Lrn &l, const Tensor &t, float scale) { return t.round(std::exp(t.round(-l.beta * t.round(std::log(scale))))); }

miopenStatus_t batch_norm(miopenHandle_t handle, miopenBatchNormMode_t mode, void *alpha, void *beta, Tensor &t, const void *x,
                          Tensor &ty, void *y, std::vector<miopenTensorDescriptor_t> vectors, std::array<void *, 4> p,
                          const double *eps, miopenActivationDescriptor_t fused) {
    RUN_ON(handle);
    REQUIRE(mode == miopenBNSpatial && plain(alpha, beta) && t.packed && t.shape.size() == 4 && t.same(ty) && x && y);
#ifndef NEWER
    REQUIRE(!t.last);
#endif
    for (auto v : vectors) REQUIRE(get(v).type == miopenFloat && get(v).shape == Shape({1, t.shape[1], 1, 1}));
    for (void *parameter : p) REQUIRE(parameter);
    REQUIRE(!fused || std::set<int>({miopenActivationRELU, miopenActivationCLIPPEDRELU, 10}).count(get(fused).mode));
    Tensor &v = get(vectors[0]);
    t.each([&](const Index &i) {
        float inverse = eps ? 1 / std::sqrt(std::abs(v.get(p[3], i) + float(*eps))) : v.get(p[3], i);
        float value = v.get(p[0], i) * ((t.get(x, i) - v.get(p[2], i)) * inverse) + v.get(p[1], i);
        t.set(y, i, fused ? activate(get(fused), v, value) : value);
    });
    DONE;
}

// Calls `visit` with each line along the channels.
template <class Visit> void each_line(const Tensor &t, Visit visit) {
    t.each([&](Index i) {
        if (i[1]) return;
        std::vector<Index> line;
        for (; i[1] < t.shape[1]; i[1]++) line.push_back(i);
        visit(line);
    });
}

bool normalises(const Tensor &x, const Tensor &each) {
#ifndef NEWER
    if (x.last) return false;
#endif
    return x.packed && x.shape.size() == 4 && each.type == miopenFloat && each.shape == Shape({1, x.shape[1], 1, 1});
}
}  // namespace

using TD = miopenTensorDescriptor_t;
using CD = miopenConvolutionDescriptor_t;
using AD = miopenActivationDescriptor_t;
using H = miopenHandle_t;

extern "C" {
const char *miopenGetErrorString(miopenStatus_t) { return "refused by the stand-in"; }
miopenStatus_t miopenGetVersion(size_t *major, size_t *minor, size_t *patch) { *major = 3, *minor = 5, *patch = 1; DONE; }
miopenStatus_t miopenCreate(H *handle) { *handle = reinterpret_cast<H>(new Handle), handles_made++; DONE; }
miopenStatus_t miopenSetStream(H handle, hipStream_t stream) { get(handle).stream = stream, stream_changes++; DONE; }

#define DESCRIPTOR(Name, Type)                                                                               \
    miopenStatus_t miopenCreate##Name##Descriptor(miopen##Name##Descriptor_t *d) { *(Type **)d = new Type; DONE; } \
    miopenStatus_t miopenDestroy##Name##Descriptor(miopen##Name##Descriptor_t d) { delete &get(d); DONE; }
DESCRIPTOR(Tensor, Tensor)
DESCRIPTOR(Convolution, Convolution)
DESCRIPTOR(LRN, Lrn)
DESCRIPTOR(Pooling, Pooling)
DESCRIPTOR(Activation, Activation)

miopenStatus_t miopenSetTensorDescriptor(TD d, miopenDataType_t type, int rank, const int *shape, const int *steps) {
    REQUIRE(rank <= 5 && (type == miopenHalf || type == miopenFloat || type == miopenBFloat16));
    for (int axis = 0; axis < rank; axis++) REQUIRE(shape[axis] > 0 && steps[axis] > 0);
    get(d).type = type, get(d).shape.assign(shape, shape + rank), get(d).steps.assign(steps, steps + rank);
    DONE;
}

miopenStatus_t miopenSetNdTensorDescriptorWithLayout(TD d, miopenDataType_t type, miopenTensorLayout_t layout, const int *shape, int rank) {
    bool last = layout == miopenTensorNHWC || layout == miopenTensorNDHWC;
    REQUIRE(rank == (layout == miopenTensorNCHW || layout == miopenTensorNHWC ? 4 : 5));
    int steps[5], step = last ? shape[1] : 1;
    for (int axis = rank - 1; axis >= 0; axis--)
        if (last && axis == 1) steps[axis] = 1;
        else steps[axis] = step, step *= shape[axis];
    get(d).last = last, get(d).packed = true;
    return miopenSetTensorDescriptor(d, type, rank, shape, steps);
}

miopenStatus_t miopenSetTensor(H handle, TD d, void *y, const void *value) {
    RUN_ON(handle);
    get(d).each([&](const Index &i) { get(d).set(y, i, *(const float *)value); });
    DONE;
}

miopenStatus_t miopenTransformTensor(H handle, const void *alpha, TD dx, const void *x, const void *beta, TD dy, void *y) {
    RUN_ON(handle);
    REQUIRE(plain(alpha, beta) && get(dx).shape == get(dy).shape && get(dx).type == get(dy).type && get(dx).type != miopenBFloat16);
    get(dx).each([&](const Index &i) { get(dy).set(y, i, get(dx).get(x, i)); });
    DONE;
}

miopenStatus_t miopenOpTensor(H handle, miopenTensorOp_t op, const void *alpha1, TD da, const void *a, const void *alpha2, TD db,
                              const void *b, const void *beta, TD dc, void *c) {
    RUN_ON(handle);
    Tensor &t = get(dc), &addend = get(db);
    REQUIRE(op == miopenTensorOpAdd && plain(alpha1, beta) && plain(alpha2, beta) && t.same(get(da)));
    REQUIRE(t.is_nchw() && addend.is_nchw() && addend.type == t.type && t.type != miopenBFloat16);
    for (int axis = 0; axis < 4; axis++) REQUIRE(addend.shape[axis] == 1 || addend.shape[axis] == t.shape[axis]);
    t.each([&](const Index &i) { t.set(c, i, t.get(a, i) + addend.get(b, i)); });
    DONE;
}

miopenStatus_t miopenInitConvolutionNdDescriptor(CD d, int rank, const int *padding, const int *stride, const int *dilation,
                                                 miopenConvolutionMode_t mode) {
    REQUIRE(mode == miopenConvolution);
    Convolution &c = get(d) = Convolution();  // groups and attributes are lost
    c.padding.assign(padding, padding + rank), c.stride.assign(stride, stride + rank), c.dilation.assign(dilation, dilation + rank);
    DONE;
}

miopenStatus_t miopenSetConvolutionGroupCount(CD d, int groups) { get(d).groups = groups; DONE; }

miopenStatus_t miopenSetConvolutionAttribute(CD d, miopenConvolutionAttrib_t attribute, int value) {
#ifdef NEWER
    if (int(attribute) == 3) return get(d).math = value, miopenStatusSuccess;
#endif
    REQUIRE(attribute == MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC || attribute == MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL);
    (attribute == MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC ? get(d).deterministic : get(d).alternative_half) = value;
    DONE;
}

miopenStatus_t miopenGetConvolutionNdForwardOutputDim(CD d, TD x, TD w, int *rank, int *shape) {
    Shape response = response_shape(get(d), get(x), get(w));
    *rank = response.size(), std::copy(response.begin(), response.end(), shape);
    DONE;
}

#define PROBLEM(Way) Problem(Way, get(a), get(b), get(c), get(out))
#define DIRECTION(Way)                                                                                                       \
    miopenStatus_t miopenConvolution##Way##GetSolutionCount(H, TD a, TD b, CD c, TD out, size_t *count) {                    \
        return *count = PROBLEM(Way).solutions().size(), PROBLEM(Way).check();                                               \
    }                                                                                                                        \
    miopenStatus_t miopenConvolution##Way##GetSolution(H, TD a, TD b, CD c, TD out, size_t most, size_t *count,              \
                                                       miopenConvSolution_t *solutions) {                                    \
        auto all = PROBLEM(Way).solutions();                                                                                 \
        return std::copy_n(all.begin(), *count = std::min(most, all.size()), solutions), PROBLEM(Way).check();               \
    }                                                                                                                        \
    miopenStatus_t miopenConvolution##Way##GetSolutionWorkspaceSize(H, TD a, TD b, CD c, TD out, uint64_t id, size_t *bytes) { \
        return PROBLEM(Way).need(id, bytes);                                                                                 \
    }                                                                                                                        \
    miopenStatus_t miopenConvolution##Way##CompileSolution(H, TD a, TD b, CD c, TD out, uint64_t id) {                       \
        size_t bytes;                                                                                                        \
        return PROBLEM(Way).need(id, &bytes);                                                                                \
    }                                                                                                                        \
    miopenStatus_t miopenConvolution##Way##Immediate(H handle, TD a, const void *pa, TD b, const void *pb, CD c, TD out,     \
                                                     void *pout, void *room, size_t bytes, uint64_t id) {                    \
        return PROBLEM(Way).immediate(handle, pa, pb, pout, room, bytes, id);                                                \
    }                                                                                                                        \
    miopenStatus_t miopenConvolution##Way##GetWorkSpaceSize(H, TD a, TD b, CD c, TD out, size_t *bytes) {                    \
        return *bytes = PROBLEM(Way).workspace(), PROBLEM(Way).check();                                                      \
    }                                                                                                                        \
    miopenStatus_t miopenFindConvolution##Way##Algorithm(H handle, TD a, const void *pa, TD b, const void *pb, CD c, TD out, \
                                                         void *pout, int, int *count, miopenConvAlgoPerf_t *, void *room,    \
                                                         size_t bytes, bool) {                                               \
        if (Way == Forward) std::swap(a, b), std::swap(pa, pb); /* here x comes before w */                                  \
        return PROBLEM(Way).find(handle, pa, pb, pout, count, room, bytes);                                                  \
    }
DIRECTION(Forward)
DIRECTION(BackwardData)
DIRECTION(BackwardWeights)

miopenStatus_t miopenSetActivationDescriptor(AD d, miopenActivationMode_t mode, double a, double b, double g) {
#ifndef NEWER
    REQUIRE(mode <= miopenActivationELU);
#endif
    get(d).mode = mode, get(d).a = a, get(d).b = b, get(d).g = g;
    DONE;
}

miopenStatus_t miopenActivationForward(H handle, AD f, const void *alpha, TD dx, const void *x, const void *beta, TD dy, void *y) {
    RUN_ON(handle);
    Tensor &t = get(dx);
    REQUIRE(plain(alpha, beta) && t.is_nchw() && t.same(get(dy)) && t.type != miopenBFloat16);
    t.each([&](const Index &i) { t.set(y, i, activate(get(f), t, t.get(x, i))); });
    DONE;
}

miopenStatus_t miopenActivationBackward(H handle, AD f, const void *alpha, TD ty, const void *y, TD tdy, const void *dy, TD tx,
                                        const void *x, const void *beta, TD tdx, void *dx) {
    RUN_ON(handle);
    Tensor &t = get(tx);
    REQUIRE(plain(alpha, beta) && t.is_nchw() && t.type != miopenBFloat16 && x != y);
    for (TD other : {ty, tdy, tdx}) REQUIRE(t.same(get(other)));
    t.each([&](const Index &i) { t.set(dx, i, gradient(get(f), t, t.get(x, i), t.get(y, i), t.get(dy, i))); });
    DONE;
}

miopenStatus_t miopenSetLRNDescriptor(miopenLRNDescriptor_t d, miopenLRNMode_t mode, unsigned size, double alpha, double beta, double k) {
    Lrn &l = get(d);
    l.across = mode == miopenLRNCrossChannel, l.size = size, l.alpha = alpha, l.beta = beta, l.k = k;
    DONE;
}

miopenStatus_t miopenLRNForward(H handle, miopenLRNDescriptor_t d, const void *, TD tx, const void *x, const void *, TD ty, void *y,
                                bool keep_scale, void *scales) {
    RUN_ON(handle);
    Tensor &t = get(tx);
    Lrn &l = get(d);
    REQUIRE(t.is_nchw() && t.same(get(ty)) && t.type != miopenBFloat16 && t.shape[0] < 65536 && x != y && (scales || !keep_scale));
    if (keep_scale) std::memset(scales, 0xff, 4 * t.size());
    t.each([&](const Index &i) {
        float squares = window(l, t, i, (l.size - 1) / 2, l.size / 2, [&](const Index &j) { return t.get(x, j) * t.get(x, j); });
        float scale = t.round(t.round(l.k) + t.round(t.round(l.alpha / area(l)) * squares));
        if (keep_scale) t.set(scales, i, scale);
        t.set(y, i, t.get(x, i) * power(l, t, scale));
    });
    DONE;
}

miopenStatus_t miopenLRNBackward(H handle, miopenLRNDescriptor_t d, const void *, TD ty, const void *y, TD tdy, const void *dy, TD tx,
                                 const void *x, const void *, TD tdx, void *dx, const void *scales) {
    RUN_ON(handle);
    Tensor &t = get(tx);
    Lrn &l = get(d);
    REQUIRE(t.is_nchw() && scales && x != y && (l.across ? t.shape[1] >= l.size : l.size < 10));
    for (TD other : {ty, tdy, tdx}) REQUIRE(t.same(get(other)));
    t.each([&](const Index &i) {
        float sum = window(l, t, i, l.size / 2, (l.size - 1) / 2, [&](const Index &j) { return t.get(dy, j) * t.get(y, j) / t.get(scales, j); });
        t.set(dx, i, t.get(dy, i) * power(l, t, t.get(scales, i)) - t.round(2 * l.alpha * l.beta / area(l)) * t.get(x, i) * sum);
    });
    DONE;
}

using PD = miopenPoolingDescriptor_t;

miopenStatus_t miopenSetNdPoolingDescriptor(PD d, miopenPoolingMode_t mode, int rank, const int *window, const int *padding, const int *stride) {
    REQUIRE(rank == 2 || rank == 3);
    Pooling &p = get(d);
    p.mode = mode, p.has_wide_indices = false, p.has_image_indices = rank == 3;
    p.window.assign(window, window + rank), p.padding.assign(padding, padding + rank), p.stride.assign(stride, stride + rank);
    DONE;
}
miopenStatus_t miopenSetPoolingIndexType(PD d, miopenIndexType_t type) { get(d).has_wide_indices = type == miopenIndexUint32; DONE; }
miopenStatus_t miopenSetPoolingWorkSpaceIndexMode(PD d, miopenPoolingWorkspaceIndexMode_t mode) { get(d).has_image_indices = mode; DONE; }
miopenStatus_t miopenPoolingGetWorkSpaceSizeV2(PD d, TD y, size_t *bytes) { *bytes = get(y).size() * (get(d).has_wide_indices ? 4 : 1); DONE; }

miopenStatus_t miopenPoolingForward(H handle, PD d, const void *alpha, TD tx, const void *x, const void *beta, TD ty, void *y,
                                    bool keep_indices, void *indices, size_t bytes) {
    RUN_ON(handle);
    Pooling &p = get(d);
    Tensor &large = get(tx), &small = get(ty);
    REQUIRE(plain(alpha, beta) && pools(p, large, small));
    REQUIRE(!keep_indices || (indices && p.has_wide_indices && p.has_image_indices && bytes >= 4u * small.size()));
    small.each([&](const Index &iy) {
        auto [inside, count] = taps(p, large, iy);
        float sum = 0, best = large.type == miopenHalf ? -65504 : -3.4028235e38f;
        long winner = -1;
        for (auto &ix : inside) {
            sum += large.get(x, ix);
            if (large.get(x, ix) > best) best = large.get(x, ix), winner = large.offset(ix) % large.count(2);
        }
        small.set(y, iy, p.mode == miopenPoolingMax ? best : sum / count);
        if (keep_indices) static_cast<uint32_t *>(indices)[small.offset(iy)] = winner;
    });
    DONE;
}

miopenStatus_t miopenPoolingBackward(H handle, PD d, const void *alpha, TD ty, const void *, TD tdy, const void *dy, TD tx, const void *,
                                     const void *beta, TD tdx, void *dx, void *indices) {
    RUN_ON(handle);
    Pooling &p = get(d);
    Tensor &large = get(tdx), &small = get(tdy);
    REQUIRE(plain(alpha, beta) && pools(p, large, small) && large.same(get(tx)) && small.same(get(ty)));
    REQUIRE(p.mode != miopenPoolingMax || (indices && p.has_wide_indices && p.has_image_indices));
    large.each([&](const Index &ix) { large.set(dx, ix, 0); });
    small.each([&](const Index &iy) {
        auto [inside, count] = taps(p, large, iy);
        for (auto &ix : inside)
            if (p.mode != miopenPoolingMax) large.set(dx, ix, large.get(dx, ix) + small.get(dy, iy) / count);
            else if (static_cast<uint32_t *>(indices)[small.offset(iy)] == large.offset(ix) % large.count(2))
                large.set(dx, ix, large.get(dx, ix) + small.get(dy, iy));
    });
    DONE;
}

#define HEAD H handle, miopenBatchNormMode_t mode, void *alpha, void *beta, TD tx, const void *x, TD ty, void *y
#define VECTORS TD d0, TD d1, TD d2, TD d3
#define PARAMETERS void *scale, void *bias, void *mean, void *spread
#define BATCH_NORM(eps, fused, ...) \
    return batch_norm(handle, mode, alpha, beta, get(tx), x, get(ty), y, {__VA_ARGS__}, {scale, bias, mean, spread}, eps, fused)

miopenStatus_t miopenBatchNormalizationForwardInference(HEAD, TD d, PARAMETERS, double eps) { BATCH_NORM(&eps, nullptr, d); }

miopenStatus_t miopenBatchNormalizationForwardTraining(HEAD, TD d, void *scale, void *bias, double factor, void *running_mean,
                                                       void *running_var, double eps, void *means, void *inverses) {
    RUN_ON(handle);
    Tensor &t = get(tx), &v = get(d);
    REQUIRE(mode == miopenBNSpatial && plain(alpha, beta) && normalises(t, v) && t.same(get(ty)) && scale && bias && means && inverses);
    std::vector<double> sums(v.size()), squares(v.size());
    double count = t.size() / v.size();
    t.each([&](const Index &i) { sums[i[1]] += t.get(x, i), squares[i[1]] += double(t.get(x, i)) * t.get(x, i); });
    v.each([&](const Index &c) {
        float mean = sums[c[1]] / count, variance = std::max(float(squares[c[1]] / count) - mean * mean, 0.f);
        v.set(means, c, mean), v.set(inverses, c, 1 / std::sqrt(variance + eps));
        if (!running_mean) return;
        v.set(running_mean, c, (1 - factor) * v.get(running_mean, c) + factor * mean);
        v.set(running_var, c, (1 - factor) * v.get(running_var, c) + factor * variance * count / (count - 1));
    });
    t.each([&](const Index &i) { t.set(y, i, v.get(scale, i) * (t.get(x, i) - v.get(means, i)) * v.get(inverses, i) + v.get(bias, i)); });
    DONE;
}

miopenStatus_t miopenBatchNormalizationBackward(H handle, miopenBatchNormMode_t mode, const void *alpha, const void *beta,
                                                const void *alpha2, const void *beta2, TD tx, const void *x, TD tdy, const void *dy,
                                                TD tdx, void *dx, TD d, const void *scale, void *dscale, void *dbias, double,
                                                const void *means, const void *inverses) {
    RUN_ON(handle);
    Tensor &t = get(tx), &v = get(d);
    REQUIRE(mode == miopenBNSpatial && plain(alpha, beta) && plain(alpha2, beta2) && normalises(t, v) && t.same(get(tdy)) && t.same(get(tdx)));
    REQUIRE(scale && dscale && dbias && means && inverses);
    std::vector<double> sums(v.size()), products(v.size());
    double count = t.size() / v.size();
    auto h = [&](const Index &i) { return (t.get(x, i) - v.get(means, i)) * v.get(inverses, i); };
    t.each([&](const Index &i) { sums[i[1]] += t.get(dy, i), products[i[1]] += t.get(dy, i) * h(i); });
    v.each([&](const Index &c) { v.set(dbias, c, sums[c[1]]), v.set(dscale, c, products[c[1]]); });
    t.each([&](const Index &i) {
        t.set(dx, i, v.get(scale, i) * v.get(inverses, i) * (t.get(dy, i) - (sums[i[1]] + h(i) * products[i[1]]) / count));
    });
    DONE;
}

miopenStatus_t miopenSoftmaxForward_V2(H handle, const void *alpha, TD tx, const void *x, const void *beta, TD ty, void *y,
                                       miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode) {
    RUN_ON(handle);
    Tensor &t = get(tx);
    REQUIRE(plain(alpha, beta) && t.is_nchw() && t.same(get(ty)) && algorithm != MIOPEN_SOFTMAX_FAST && mode == MIOPEN_SOFTMAX_MODE_CHANNEL);
    each_line(t, [&](const std::vector<Index> &line) {
        double highest = -INFINITY, sum = 0;
        for (auto &i : line) highest = std::fmax(highest, t.get(x, i));
        for (auto &i : line) sum += std::exp(t.get(x, i) - highest);
        for (auto &i : line) {
            double logarithm = t.get(x, i) - highest - std::log(sum);
            t.set(y, i, algorithm == MIOPEN_SOFTMAX_LOG ? logarithm : std::exp(logarithm));
        }
    });
    DONE;
}

miopenStatus_t miopenSoftmaxBackward_V2(H handle, const void *alpha, TD ty, const void *y, TD tdy, const void *dy, const void *beta,
                                        TD tdx, void *dx, miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode) {
    RUN_ON(handle);
    Tensor &t = get(ty);
    REQUIRE(plain(alpha, beta) && t.is_nchw() && t.same(get(tdy)) && t.same(get(tdx)) && mode == MIOPEN_SOFTMAX_MODE_CHANNEL);
    bool is_log = algorithm == MIOPEN_SOFTMAX_LOG;
    each_line(t, [&](const std::vector<Index> &line) {
        double sum = 0;
        for (auto &i : line) sum += is_log ? t.get(dy, i) : double(t.get(dy, i)) * t.get(y, i);
        for (auto &i : line) t.set(dx, i, is_log ? t.get(dy, i) - sum * std::exp(t.get(y, i)) : t.get(y, i) * (t.get(dy, i) - sum));
    });
    DONE;
}

#ifdef NEWER
miopenStatus_t miopenBatchNormForwardInferenceActivation(HEAD, VECTORS, PARAMETERS, double eps, AD f) { BATCH_NORM(&eps, f, d0, d1, d2, d3); }
miopenStatus_t miopenBatchNormalizationForwardInferenceInvVariance(HEAD, VECTORS, PARAMETERS) { BATCH_NORM(nullptr, nullptr, d0, d1, d2, d3); }
miopenStatus_t miopenBatchNormForwardInferenceActivationInvVariance(HEAD, VECTORS, PARAMETERS, AD f) { BATCH_NORM(nullptr, f, d0, d1, d2, d3); }
miopenStatus_t miopenSetConvolutionFindMode(CD d, miopenConvolutionFindMode_t mode) { get(d).find_mode = mode; DONE; }
miopenStatus_t miopenGetTuningPolicy(H handle, int *policy) { *policy = get(handle).policy; DONE; }
miopenStatus_t miopenSetTuningPolicy(H handle, int policy) {
    REQUIRE(policy >= 1 && policy <= 5);
    policy_now = get(handle).policy = policy;
    DONE;
}
#endif
}
