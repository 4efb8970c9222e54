/* NVIDIA's driver. Its constants and prototypes stand here, so that the build needs no header of CUDA's. */
#include "coordinator/forward/gpu/drivers/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_READY = 600 };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, LEAST_CAPABILITY = 75 };
enum { NON_BLOCKING = 1, CAPTURE_THIS_THREAD = 1, PORTABLE_AND_MAPPED = 3, UNIFIED_MEMORY = 4 };

typedef struct {
    size_t x, y;
    int memory_type;
    const void *host;
    moe_address address;
    void *array;
    size_t pitch;
} copy_side;

typedef struct {
    copy_side from, to;
    size_t bytes, rows;
} copy_2d;

#define FUNCTIONS(X)                                                                                  \
    X(cuInit, unsigned)                                                                               \
    X(cuGetErrorString, int, const char **)                                                           \
    X(cuDeviceGetCount, int *)                                                                        \
    X(cuDeviceGet, int *, int)                                                                        \
    X(cuDeviceGetName, char *, int, int)                                                              \
    X(cuDeviceGetAttribute, int *, int, int)                                                          \
    X(cuDeviceTotalMem_v2, size_t *, int)                                                             \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                         \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                              \
    X(cuCtxSetCurrent, void *)                                                                        \
    X(cuModuleLoadData, void **, const void *)                                                        \
    X(cuModuleGetFunction, void **, void *, const char *)                                             \
    X(cuModuleUnload, void *)                                                                         \
    X(cuLaunchKernel, void *, int, int, int, int, int, int, unsigned, void *, const void **, void **) \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                            \
    X(cuMemAlloc_v2, moe_address *, size_t)                                                           \
    X(cuMemFree_v2, moe_address)                                                                      \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                      \
    X(cuMemFreeHost, void *)                                                                          \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                                 \
    X(cuMemHostUnregister, void *)                                                                    \
    X(cuMemsetD8Async, moe_address, unsigned char, size_t, void *)                                    \
    X(cuMemcpyAsync, moe_address, moe_address, size_t, void *)                                        \
    X(cuMemcpy2DAsync_v2, const copy_2d *, void *)                                                    \
    X(cuStreamCreate, void **, unsigned)                                                              \
    X(cuStreamDestroy_v2, void *)                                                                     \
    X(cuStreamQuery, void *)                                                                          \
    X(cuStreamSynchronize, void *)                                                                    \
    X(cuStreamWaitEvent, void *, void *, unsigned)                                                    \
    X(cuStreamWriteValue32_v2, void *, moe_address, uint32_t, unsigned)                               \
    X(cuStreamWaitValue32_v2, void *, moe_address, uint32_t, unsigned)                                \
    X(cuStreamBeginCapture_v2, void *, int)                                                           \
    X(cuStreamEndCapture, void *, void **)                                                            \
    X(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                               \
    X(cuGraphLaunch, void *, void *)                                                                  \
    X(cuGraphDestroy, void *)                                                                         \
    X(cuGraphExecDestroy, void *)                                                                     \
    X(cuEventCreate, void **, unsigned)                                                               \
    X(cuEventRecord, void *, void *)                                                                  \
    X(cuEventQuery, void *)                                                                           \
    X(cuEventSynchronize, void *)                                                                     \
    X(cuEventElapsedTime, float *, void *, void *)                                                    \
    X(cuEventDestroy_v2, void *)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
FUNCTIONS(DECLARE)

typedef struct {
    moe_device common;
    int handle;
    void *context, *streams[MOE_STREAMS], *modules[MOE_PROGRAMS], *kernels[MOE_PROGRAMS][MOE_KERNELS];
} device;

static const char *cause_of(int code)
{
    const char *text = NULL;
    cuGetErrorString(code, &text);
    return text ? text : "an unknown error";
}

static bool check(moe_device *d, const char *call, int code)
{
    if (code)
        moe_device_fail(d, call, cause_of(code));
    return !code;
}

#define CALL(d, name, ...) check(d, #name, name(__VA_ARGS__))

static void *stream_of(moe_device *d, moe_stream stream)
{
    return ((device *)d)->streams[stream];
}

static bool load_library(moe_error *why)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        if (access("/dev/nvidiactl", F_OK) == 0 || access("/sys/module/nouveau", F_OK) == 0)
            moe_error_set(why, "there is an NVIDIA card, but its driver for CUDA is missing (%s)", dlerror());
        return false;
    }
#define ENTRY(name, ...) {#name, (void **)&(name)},
    const struct {
        const char *name;
        void **pointer;
    } functions[] = {FUNCTIONS(ENTRY)};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        if (!(*functions[i].pointer = dlsym(library, functions[i].name))) {
            moe_error_set(why, "NVIDIA's driver is too old: it lacks %s", functions[i].name);
            return false;
        }
    }
    return true;
}

static int list(moe_device_info out[MOE_MAX_DEVICES], moe_error *why)
{
    if (!load_library(why))
        return 0;
    int n = 0, code = cuInit(0);
    code = code ? code : cuDeviceGetCount(&n);
    if (code && code != NO_DEVICE)
        moe_error_set(why, "NVIDIA's driver does not start: %s", cause_of(code));
    n = n < MOE_MAX_DEVICES ? n : MOE_MAX_DEVICES;
    for (int i = 0; i < n; i++) {
        int handle = 0, major = 0, minor = 0;
        size_t bytes = 0;
        cuDeviceGet(&handle, i);
        cuDeviceTotalMem_v2(&bytes, handle);
        cuDeviceGetAttribute(&major, CAPABILITY_MAJOR, handle);
        cuDeviceGetAttribute(&minor, CAPABILITY_MINOR, handle);
        out[i] =
            (moe_device_info){.memory_bytes = bytes,
                              .flaw = !moe_cuda_programs[0]                   ? "this moerun was built without nvcc"
                                      : 10 * major + minor < LEAST_CAPABILITY ? "its compute capability is below 7.5"
                                                                              : NULL};
        cuDeviceGetName(out[i].name, sizeof out[i].name - 1, handle);
        snprintf(out[i].id, sizeof out[i].id, "cuda:%d", i);
    }
    return n;
}

static moe_device *open_device(int index)
{
    moe_device_info all[MOE_MAX_DEVICES];
    list(all, &(moe_error){""});
    device *own = calloc(1, sizeof *own);
    if (!own)
        return NULL;
    moe_device *d = &own->common;
    *d = (moe_device){&moe_cuda_driver, all[index], .most_threads = MOE_GPU_MOST_THREADS, .has_doubles = true,
                      .reads_host = true};
    size_t free_bytes = 0, bytes;
    if (CALL(d, cuDeviceGet, &own->handle, index) && CALL(d, cuDevicePrimaryCtxRetain, &own->context, own->handle) &&
        CALL(d, cuCtxSetCurrent, own->context) && CALL(d, cuMemGetInfo_v2, &free_bytes, &bytes))
        for (moe_stream s = 0; s < MOE_STREAMS; s++)
            CALL(d, cuStreamCreate, &own->streams[s], NON_BLOCKING);
    d->free_bytes = free_bytes;
    return d;
}

static void close_device(moe_device *d)
{
    device *own = (device *)d;
    for (int program = 0; program < MOE_PROGRAMS; program++)
        if (own->modules[program])
            cuModuleUnload(own->modules[program]);
    for (moe_stream s = 0; s < MOE_STREAMS && own->streams[s]; s++)
        cuStreamDestroy_v2(own->streams[s]);
    if (own->context)
        cuDevicePrimaryCtxRelease_v2(own->handle);
    free(own);
}

static moe_address allocate(moe_device *d, size_t bytes)
{
    moe_address address = 0;
    int code = cuMemAlloc_v2(&address, bytes);
    return code != OUT_OF_MEMORY && check(d, "cuMemAlloc", code) ? address : 0;
}

static void free_memory(moe_device *d, moe_address address)
{
    if (address)
        CALL(d, cuMemFree_v2, address);
}

static void *allocate_host(moe_device *d, size_t bytes)
{
    void *memory = NULL;
    int code = cuMemHostAlloc(&memory, bytes, PORTABLE_AND_MAPPED);
    return code != OUT_OF_MEMORY && check(d, "cuMemHostAlloc", code) ? memory : NULL;
}

static void free_host(moe_device *d, void *memory)
{
    if (memory)
        CALL(d, cuMemFreeHost, memory);
}

static bool pin(moe_device *d, void *memory, size_t bytes)
{
    (void)d;
    return !cuMemHostRegister_v2(memory, bytes, 0);
}

static void unpin(moe_device *d, void *memory)
{
    if (CALL(d, cuCtxSetCurrent, ((device *)d)->context))
        CALL(d, cuMemHostUnregister, memory);
}

static void launch(moe_device *d, const moe_launch *l, const void *job)
{
    device *own = (device *)d;
    void **module = &own->modules[l->program], **kernel = &own->kernels[l->program][l->kernel];
    if (d->status == MOE_OK && (*module || CALL(d, cuModuleLoadData, module, moe_cuda_programs[l->program])) &&
        (*kernel || CALL(d, cuModuleGetFunction, kernel, *module, moe_kernel_name(l->kernel))))
        CALL(d, cuLaunchKernel, *kernel, l->groups[0], l->groups[1], l->groups[2], l->threads, 1, 1, 0,
             own->streams[MOE_COMPUTE_STREAM], &job, NULL);
}

static void clear(moe_device *d, moe_address address, size_t bytes)
{
    CALL(d, cuMemsetD8Async, address, 0, bytes, stream_of(d, MOE_COMPUTE_STREAM));
}

static void copy(moe_device *d, moe_stream stream, const moe_copy *c)
{
    copy_2d rows = {{.memory_type = UNIFIED_MEMORY, .address = c->from, .pitch = c->from_pitch},
                    {.memory_type = UNIFIED_MEMORY, .address = c->to, .pitch = c->to_pitch},
                    c->bytes,
                    c->more_rows + 1};
    if (c->more_rows)
        CALL(d, cuMemcpy2DAsync_v2, &rows, stream_of(d, stream));
    else
        CALL(d, cuMemcpyAsync, c->to, c->from, c->bytes, stream_of(d, stream));
}

static void finish(moe_device *d, moe_stream stream)
{
    CALL(d, cuStreamSynchronize, stream_of(d, stream));
}

static void record(moe_device *d, moe_stream stream, moe_marker *marker)
{
    if (*marker || CALL(d, cuEventCreate, marker, 0))
        CALL(d, cuEventRecord, *marker, stream_of(d, stream));
}

static void follow(moe_device *d, moe_stream stream, moe_marker marker)
{
    CALL(d, cuStreamWaitEvent, stream_of(d, stream), marker, 0);
}

static void await(moe_device *d, moe_marker marker)
{
    CALL(d, cuEventSynchronize, marker);
}

/* A device that has failed will pass nothing more, so nobody should wait for it. */
static bool is_over(moe_device *d, const char *call, int code)
{
    if (code != NOT_READY)
        check(d, call, code);
    return code != NOT_READY;
}

static bool has_passed(moe_device *d, moe_marker marker)
{
    return is_over(d, "cuEventQuery", cuEventQuery(marker));
}

static uint64_t ns_between(moe_device *d, moe_marker earlier, moe_marker later)
{
    float ms = 0;
    CALL(d, cuEventElapsedTime, &ms, earlier, later);
    return ms > 0 ? (uint64_t)(ms * 1e6) : 0;
}

static void free_marker(moe_device *d, moe_marker marker)
{
    if (marker)
        CALL(d, cuEventDestroy_v2, marker);
}

static void begin_graph(moe_device *d)
{
    CALL(d, cuStreamBeginCapture_v2, stream_of(d, MOE_COMPUTE_STREAM), CAPTURE_THIS_THREAD);
}

static void *end_graph(moe_device *d)
{
    void *captured = NULL, *graph = NULL;
    if (CALL(d, cuStreamEndCapture, stream_of(d, MOE_COMPUTE_STREAM), &captured)) {
        CALL(d, cuGraphInstantiateWithFlags, &graph, captured, 0);
        cuGraphDestroy(captured);
    }
    return graph;
}

static void set_flag(moe_device *d, const void *flag, uint32_t value)
{
    CALL(d, cuStreamWriteValue32_v2, stream_of(d, MOE_COMPUTE_STREAM), moe_host_address(flag), value, 0);
}

static void wait_for_flag(moe_device *d, const void *flag, uint32_t value)
{
    CALL(d, cuStreamWaitValue32_v2, stream_of(d, MOE_COMPUTE_STREAM), moe_host_address(flag), value, 0);
}

static void replay(moe_device *d, void *graph)
{
    if (d->status == MOE_OK)
        CALL(d, cuGraphLaunch, graph, stream_of(d, MOE_COMPUTE_STREAM));
}

static bool is_idle(moe_device *d)
{
    return is_over(d, "cuStreamQuery", cuStreamQuery(stream_of(d, MOE_COMPUTE_STREAM)));
}

static void free_graph(moe_device *d, void *graph)
{
    if (graph)
        CALL(d, cuGraphExecDestroy, graph);
}

const moe_driver moe_cuda_driver = {"cuda",        false,         list,        open_device, close_device, allocate,
                                    free_memory,   allocate_host, free_host,   pin,         unpin,        launch,
                                    clear,         copy,          finish,      record,      follow,       await,
                                    has_passed,    ns_between,    free_marker, begin_graph, end_graph,    set_flag,
                                    wait_for_flag, replay,        is_idle,     free_graph};
