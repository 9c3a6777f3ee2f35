/* A stand-in for the HIP runtime and rocBLAS, on host memory. It runs no kernel: a launch goes to `stand_in_launch`.
 *
 * STAND_IN_ARCH names the architecture and STAND_IN_DEVICES the number of GPUs. build.sh makes every call that is
 * missing here fail with its name.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 1024
#define MEMORY_BYTES (64ul << 30)

/* Figures from AMD's data sheets. HIP counts an RDNA chip's work-group processors, of two compute units each. */
static const struct model {
    const char *arch, *name;
    int elf_machine, units, wave, kilohertz, memory_kilohertz, bus_bits, l2_bytes;
} models[] = {
    {"gfx942:sramecc+:xnack-", "Stand-in MI300X", 0x4c, 304, 64, 2100000, 1300000, 8192, 4 << 20},
    {"gfx90a:sramecc+:xnack-", "Stand-in MI210", 0x3f, 104, 64, 1700000, 1600000, 4096, 8 << 20},
    {"gfx1100", "Stand-in RX 7900 XTX", 0x41, 48, 32, 2500000, 1250000, 384, 6 << 20},
};

struct ihipModule_t {
    size_t size;
    int device;
    char image[];
};

int (*stand_in_launch)(const char *image, size_t size, const unsigned dimensions[7], int device, hipStream_t stream,
                       void **arguments);
void (*stand_in_graph_launch)(void);
int stand_in_waits; /* how often the host has waited for the device */
int stand_in_capture; /* the number of the capture that every stream is in, or 0 */

static _Thread_local int current;
static _Thread_local hipStreamCaptureMode capture_mode;
static _Atomic uintptr_t handles = 4096;

static const struct model *model(void) {
    const char *wanted = getenv("STAND_IN_ARCH") ?: "gfx942";
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (!strncmp(models[i].arch, wanted, strlen(wanted))) return &models[i];
    abort();
}

static int device_count(void) { return atoi(getenv("STAND_IN_DEVICES") ?: "1"); }

static hipError_t check(int device) {
    return !device_count() ? hipErrorNoDevice : device < 0 || device >= device_count() ? hipErrorInvalidDevice : hipSuccess;
}

#define SUCCEED(name, parameters, ...) \
    hipError_t name parameters {       \
        __VA_ARGS__;                   \
        return hipSuccess;             \
    }

const char *hipGetErrorName(hipError_t error) {
    switch (error) {
    case hipErrorNoDevice: return "hipErrorNoDevice";
    case hipErrorInvalidDevice: return "hipErrorInvalidDevice";
    case hipErrorNoBinaryForGpu: return "hipErrorNoBinaryForGpu";
    case hipErrorNotFound: return "hipErrorNotFound";
    case hipErrorInvalidConfiguration: return "hipErrorInvalidConfiguration";
    case hipErrorNotSupported: return "hipErrorNotSupported";
    default: return "hipErrorUnknown";
    }
}

const char *hipGetErrorString(hipError_t error) { return "reported by the stand-in"; }
SUCCEED(hipGetLastError, (void))

/* Devices */

SUCCEED(hipInit, (unsigned flags))
SUCCEED(hipRuntimeGetVersion, (int *version), *version = 70051831)
SUCCEED(hipDriverGetVersion, (int *version), *version = 70051831)
hipError_t hipGetDeviceCount(int *count) { return *count = device_count(), check(0); }
hipError_t hipGetDevice(int *device) { return *device = current, check(0); }
hipError_t hipSetDevice(int device) { return check(device) ?: (current = device, hipSuccess); }
SUCCEED(hipDeviceSynchronize, (void), stand_in_waits++)

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    const struct model *gpu = model();
    *properties = (hipDeviceProp_t){
        .totalGlobalMem = MEMORY_BYTES,
        .sharedMemPerBlock = 64 << 10,
        .warpSize = gpu->wave,
        .maxThreadsPerBlock = MAX_THREADS,
        .maxThreadsDim = {MAX_THREADS, MAX_THREADS, MAX_THREADS},
        .maxGridSize = {INT32_MAX, 65536, 65536},
        .clockRate = gpu->kilohertz,
        .multiProcessorCount = gpu->units,
        .memoryClockRate = gpu->memory_kilohertz,
        .memoryBusWidth = gpu->bus_bits,
        .l2CacheSize = gpu->l2_bytes,
    };
    strcpy(properties->name, gpu->name);
    strcpy(properties->gcnArchName, gpu->arch);
    return check(device);
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    switch (attribute) {
    case hipDeviceAttributeMultiprocessorCount: *value = model()->units; break;
    case hipDeviceAttributeWarpSize: *value = model()->wave; break;
    case hipDeviceAttributeMaxSharedMemoryPerBlock: *value = 64 << 10; break;
    case hipDeviceAttributeMaxGridDimX: *value = INT32_MAX; break;
    default: *value = 0;
    }
    return check(device);
}

/* Memory */

static hipError_t allocate(void **pointer, size_t size) {
    if (stand_in_capture && capture_mode != hipStreamCaptureModeRelaxed) return hipErrorStreamCaptureUnsupported;
    return posix_memalign(pointer, 4096, size) ? hipErrorOutOfMemory : hipSuccess;
}

hipError_t hipMalloc(void **pointer, size_t size) { return allocate(pointer, size); }
hipError_t hipHostMalloc(void **pointer, size_t size, unsigned flags) { return allocate(pointer, size); }
SUCCEED(hipFree, (void *pointer), free(pointer))
SUCCEED(hipHostFree, (void *pointer), free(pointer))
SUCCEED(hipDeviceTotalMem, (size_t *total, hipDevice_t device), *total = MEMORY_BYTES)
SUCCEED(hipMemGetInfo, (size_t *unused, size_t *total), *unused = *total = MEMORY_BYTES)
SUCCEED(hipMemPtrGetInfo, (void *pointer, size_t *size), *size = 0)
SUCCEED(hipPointerGetAttributes, (hipPointerAttribute_t *found, const void *pointer), memset(found, 0, sizeof *found))
SUCCEED(hipMemcpy, (void *to, const void *from, size_t n, hipMemcpyKind kind), memmove(to, from, n), stand_in_waits++)
SUCCEED(hipMemcpyAsync, (void *to, const void *from, size_t n, hipMemcpyKind kind, hipStream_t s), memmove(to, from, n))
SUCCEED(hipMemcpyWithStream, (void *to, const void *from, size_t n, hipMemcpyKind kind, hipStream_t s), memmove(to, from, n))
SUCCEED(hipMemset, (void *to, int value, size_t n), memset(to, value, n))
SUCCEED(hipMemsetAsync, (void *to, int value, size_t n, hipStream_t stream), memset(to, value, n))

/* Streams and events. Work is done when its call returns. */

#define NEW_HANDLE(result) *result = (void *)(handles += 8)
SUCCEED(hipStreamCreate, (hipStream_t *stream), NEW_HANDLE(stream))
SUCCEED(hipStreamCreateWithFlags, (hipStream_t *stream, unsigned flags), NEW_HANDLE(stream))
SUCCEED(hipStreamCreateWithPriority, (hipStream_t *stream, unsigned flags, int priority), NEW_HANDLE(stream))
SUCCEED(hipStreamDestroy, (hipStream_t stream))
SUCCEED(hipStreamSynchronize, (hipStream_t stream), stand_in_waits++)
SUCCEED(hipStreamWaitEvent, (hipStream_t stream, hipEvent_t event, unsigned flags))
SUCCEED(hipStreamIsCapturing, (hipStream_t s, hipStreamCaptureStatus *status), *status = stand_in_capture != 0)
SUCCEED(hipStreamGetCaptureInfo_v2, (hipStream_t s, hipStreamCaptureStatus *status, unsigned long long *number,
        hipGraph_t *graph, const hipGraphNode_t **nodes, size_t *count), *status = 1, *number = stand_in_capture)
SUCCEED(hipThreadExchangeStreamCaptureMode, (hipStreamCaptureMode *mode), hipStreamCaptureMode old = capture_mode;
        capture_mode = *mode, *mode = old)
SUCCEED(hipEventCreate, (hipEvent_t *event), NEW_HANDLE(event))
SUCCEED(hipEventCreateWithFlags, (hipEvent_t *event, unsigned flags), NEW_HANDLE(event))
SUCCEED(hipEventDestroy, (hipEvent_t event))
SUCCEED(hipEventRecord, (hipEvent_t event, hipStream_t stream))
SUCCEED(hipEventQuery, (hipEvent_t event))
SUCCEED(hipEventSynchronize, (hipEvent_t event), stand_in_waits++)
SUCCEED(hipEventElapsedTime, (float *milliseconds, hipEvent_t start, hipEvent_t stop), *milliseconds = 1)

/* Graphs. Whoever receives the launches keeps those of a capture, and repeats them. */

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    if (!stand_in_graph_launch) return hipErrorNotSupported;
    stand_in_capture = 1;
    return hipSuccess;
}

SUCCEED(hipStreamEndCapture, (hipStream_t stream, hipGraph_t *graph), stand_in_capture = 0, NEW_HANDLE(graph))
SUCCEED(hipGraphInstantiate, (hipGraphExec_t *ready, hipGraph_t graph, hipGraphNode_t *node, char *log, size_t size),
        NEW_HANDLE(ready))
SUCCEED(hipGraphLaunch, (hipGraphExec_t ready, hipStream_t stream), stand_in_graph_launch())
SUCCEED(hipGraphExecDestroy, (hipGraphExec_t ready))
SUCCEED(hipGraphDestroy, (hipGraph_t graph))

/* Modules. As the real runtime does, refuse code for another architecture and launches beyond the limits. */

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    const Elf64_Ehdr *header = image;
    if (memcmp(image, ELFMAG, SELFMAG) || header->e_machine != EM_AMDGPU || header->e_type != ET_DYN ||
        (header->e_flags & 0xff) != model()->elf_machine)
        return hipErrorNoBinaryForGpu;
    size_t size = header->e_shoff + header->e_shnum * header->e_shentsize;
    *module = malloc(sizeof **module + size);
    **module = (struct ihipModule_t){size, current};
    memcpy((*module)->image, image, size);
    return hipSuccess;
}

SUCCEED(hipModuleUnload, (hipModule_t module), free(module))

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    char descriptor[strlen(name) + sizeof ".kd"];
    strcpy(stpcpy(descriptor, name), ".kd");
    if (!memmem(module->image, module->size, descriptor, sizeof descriptor)) return hipErrorNotFound;
    *function = (hipFunction_t)module;
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 hipStream_t stream, void **arguments, void **extra) {
    hipModule_t module = (hipModule_t)function;
    if (module->device != current) return hipErrorInvalidDevice;
    if (block_x * block_y * block_z > MAX_THREADS || (uint64_t)grid_x * block_x > UINT32_MAX)
        return hipErrorInvalidConfiguration;
    if (!stand_in_launch) return hipErrorNotSupported;
    const unsigned dimensions[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes};
    return stand_in_launch(module->image, module->size, dimensions, current, stream, arguments);
}

/* What CuPy's built-in kernels call when they are loaded, and what MIOpen calls to make a handle. */

#define IGNORE(name) \
    int name() { return 0; }
IGNORE(__hipRegisterVar)
IGNORE(__hipRegisterFatBinary)
IGNORE(__hipRegisterFunction)
IGNORE(__hipUnregisterFatBinary)
IGNORE(roctxRangePushA)
IGNORE(roctxRangePop)
IGNORE(rocblas_destroy_handle)
IGNORE(rocblas_set_stream)
IGNORE(rocblas_get_atomics_mode)
IGNORE(rocblas_set_atomics_mode)
int rocblas_create_handle(void **handle) { return NEW_HANDLE(handle), 0; }
