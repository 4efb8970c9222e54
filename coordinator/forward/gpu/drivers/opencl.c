/*
 * OpenCL, through the loader of installed drivers. Its constants and prototypes stand here, so that the build needs no
 * header of OpenCL's. Kernels follow pointers in their arguments, so all memory is shared virtual memory (OpenCL 2.0).
 */
#include "base/numbers.h"
#include "coordinator/forward/gpu/drivers/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { TYPE = 0x1000, MAX_GROUP = 0x1004, MEMORY_BYTES = 0x101f, LOCAL_BYTES = 0x1023, NAME = 0x102b };
enum { DOUBLE_CONFIG = 0x1032, SHARED_MEMORY = 0x1053, QUEUE_PROPERTIES = 0x1093, BUILD_LOG = 0x1183 };
enum { KERNEL_POINTERS = 0x11b6, EVENT_STATUS = 0x11d3, EVENT_END = 0x1283 };
enum { IS_CPU = 2, READ_WRITE = 1, PROFILING = 2, ALIGNMENT = 128, NEEDED_LOCAL_BYTES = 48 << 10 };

/* The ending of every call that queues work: what it waits for, and its own event. */
#define QUEUED unsigned, void *const *, void **
#define AT_ONCE 0, NULL, NULL

#define FUNCTIONS(X)                                                                                                 \
    X(clGetPlatformIDs, int, unsigned, void **, unsigned *)                                                          \
    X(clGetDeviceIDs, int, void *, uint64_t, unsigned, void **, unsigned *)                                          \
    X(clGetDeviceInfo, int, void *, unsigned, size_t, void *, size_t *)                                              \
    X(clCreateContext, void *, const intptr_t *, unsigned, void *const *, void *, void *, int *)                     \
    X(clReleaseContext, int, void *)                                                                                 \
    X(clCreateCommandQueueWithProperties, void *, void *, void *, const uint64_t *, int *)                           \
    X(clReleaseCommandQueue, int, void *)                                                                            \
    X(clCreateProgramWithSource, void *, void *, unsigned, const char *const *, const size_t *, int *)               \
    X(clBuildProgram, int, void *, unsigned, void *const *, const char *, void *, void *)                            \
    X(clGetProgramBuildInfo, int, void *, void *, unsigned, size_t, void *, size_t *)                                \
    X(clReleaseProgram, int, void *)                                                                                 \
    X(clCreateKernel, void *, void *, const char *, int *)                                                           \
    X(clSetKernelArg, int, void *, unsigned, size_t, const void *)                                                   \
    X(clSetKernelExecInfo, int, void *, unsigned, size_t, const void *)                                              \
    X(clReleaseKernel, int, void *)                                                                                  \
    X(clSVMAlloc, void *, void *, uint64_t, size_t, unsigned)                                                        \
    X(clSVMFree, void, void *, void *)                                                                               \
    X(clEnqueueNDRangeKernel, int, void *, void *, unsigned, const size_t *, const size_t *, const size_t *, QUEUED) \
    X(clEnqueueSVMMemcpy, int, void *, unsigned, void *, const void *, size_t, QUEUED)                               \
    X(clEnqueueSVMMemFill, int, void *, void *, const void *, size_t, size_t, QUEUED)                                \
    X(clEnqueueMarkerWithWaitList, int, void *, QUEUED)                                                              \
    X(clEnqueueBarrierWithWaitList, int, void *, QUEUED)                                                             \
    X(clFlush, int, void *)                                                                                          \
    X(clWaitForEvents, int, unsigned, void *const *)                                                                 \
    X(clGetEventInfo, int, void *, unsigned, size_t, void *, size_t *)                                               \
    X(clGetEventProfilingInfo, int, void *, unsigned, size_t, void *, size_t *)                                      \
    X(clReleaseEvent, int, void *)

#define DECLARE(name, result, ...) static result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
FUNCTIONS(DECLARE)

typedef struct {
    void *handle;
    uint64_t knows; /* the `version` of the allocations that it was told of */
} kernel;

typedef struct {
    moe_device common;
    void *handle, *context, *queues[MOE_STREAMS], *programs[MOE_PROGRAMS];
    kernel kernels[MOE_PROGRAMS][MOE_KERNELS];
    void **allocations;
    size_t n_allocations;
    uint64_t version;
} device;

static bool check(moe_device *d, const char *call, int code)
{
    char cause[32];
    if (code) {
        snprintf(cause, sizeof cause, "OpenCL's error %d", code);
        moe_device_fail(d, call, cause);
    }
    return !code;
}

#define CALL(d, name, ...) check(d, #name, name(__VA_ARGS__))

static void *queue_of(moe_device *d, moe_stream stream)
{
    return ((device *)d)->queues[stream];
}

static int find_devices(void *handles[MOE_MAX_DEVICES])
{
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW), *platforms[MOE_MAX_DEVICES];
#define ENTRY(name, ...) {#name, (void **)&(name)},
    const struct {
        const char *name;
        void **pointer;
    } functions[] = {FUNCTIONS(ENTRY)};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (!library || !(*functions[i].pointer = dlsym(library, functions[i].name)))
            return 0;
    unsigned n_platforms = 0, n = 0;
    clGetPlatformIDs(MOE_MAX_DEVICES, platforms, &n_platforms);
    for (unsigned i = 0, more; i < n_platforms && i < MOE_MAX_DEVICES && n < MOE_MAX_DEVICES; i++)
        if (!clGetDeviceIDs(platforms[i], UINT32_MAX, MOE_MAX_DEVICES - n, handles + n, &more))
            n = moe_min(n + more, MOE_MAX_DEVICES);
    return (int)n;
}

/* 0 if the driver does not know the property. */
static uint64_t number_of(void *handle, unsigned property)
{
    uint64_t value = 0;
    clGetDeviceInfo(handle, property, sizeof value, &value, NULL);
    return value;
}

static moe_device_info describe(void *handle, int index)
{
    moe_device_info info = {.memory_bytes = number_of(handle, MEMORY_BYTES),
                            .is_cpu = number_of(handle, TYPE) & IS_CPU};
    if (!number_of(handle, SHARED_MEMORY))
        info.flaw = "its driver has no shared virtual memory";
    else if (number_of(handle, MAX_GROUP) < MOE_GPU_THREADS || number_of(handle, LOCAL_BYTES) < NEEDED_LOCAL_BYTES)
        info.flaw = "its work-groups are too small";
    clGetDeviceInfo(handle, NAME, sizeof info.name - 1, info.name, NULL);
    snprintf(info.id, sizeof info.id, "opencl:%d", index % MOE_MAX_DEVICES);
    return info;
}

static int list(moe_device_info out[MOE_MAX_DEVICES], moe_error *why)
{
    (void)why;
    void *handles[MOE_MAX_DEVICES];
    int n = find_devices(handles);
    for (int i = 0; i < n; i++)
        out[i] = describe(handles[i], i);
    return n;
}

static moe_device *open_device(int index)
{
    void *handles[MOE_MAX_DEVICES];
    device *own = index < find_devices(handles) ? calloc(1, sizeof *own) : NULL;
    if (!own)
        return NULL;
    moe_device *d = &own->common;
    own->handle = handles[index];
    *d = (moe_device){&moe_opencl_driver, describe(own->handle, index), number_of(own->handle, MEMORY_BYTES),
                      MOE_GPU_THREADS, .has_doubles = number_of(own->handle, DOUBLE_CONFIG) != 0};
    int code;
    own->context = clCreateContext(NULL, 1, &own->handle, NULL, NULL, &code);
    for (moe_stream s = 0; s < MOE_STREAMS && !code; s++)
        own->queues[s] = clCreateCommandQueueWithProperties(own->context, own->handle,
                                                            (uint64_t[]){QUEUE_PROPERTIES, PROFILING, 0}, &code);
    check(d, "making a context", code);
    return d;
}

static void close_device(moe_device *d)
{
    device *own = (device *)d;
    for (int program = 0; program < MOE_PROGRAMS; program++) {
        for (moe_gpu_kernel k = 0; k < MOE_KERNELS; k++)
            if (own->kernels[program][k].handle)
                clReleaseKernel(own->kernels[program][k].handle);
        if (own->programs[program])
            clReleaseProgram(own->programs[program]);
    }
    for (moe_stream s = 0; s < MOE_STREAMS && own->queues[s]; s++)
        clReleaseCommandQueue(own->queues[s]);
    if (own->context)
        clReleaseContext(own->context);
    free(own->allocations);
    free(own);
}

/* Queued work starts only when it is flushed. */
static void record(moe_device *d, moe_stream stream, moe_marker *marker)
{
    if (*marker)
        clReleaseEvent(*marker);
    *marker = NULL;
    if (CALL(d, clEnqueueMarkerWithWaitList, queue_of(d, stream), 0, NULL, marker))
        CALL(d, clFlush, queue_of(d, stream));
}

static void follow(moe_device *d, moe_stream stream, moe_marker marker)
{
    CALL(d, clEnqueueBarrierWithWaitList, queue_of(d, stream), 1, &marker, NULL);
}

static void await(moe_device *d, moe_marker marker)
{
    CALL(d, clWaitForEvents, 1, &marker);
}

/* The status falls to 0 for success, and below that for a failure. */
static bool has_passed(moe_device *d, moe_marker marker)
{
    int status = 0;
    CALL(d, clGetEventInfo, marker, EVENT_STATUS, sizeof status, &status, NULL);
    return status <= 0;
}

static uint64_t ns_between(moe_device *d, moe_marker earlier, moe_marker later)
{
    uint64_t from = 0, to = 0;
    CALL(d, clGetEventProfilingInfo, earlier, EVENT_END, sizeof from, &from, NULL);
    CALL(d, clGetEventProfilingInfo, later, EVENT_END, sizeof to, &to, NULL);
    return to > from ? to - from : 0;
}

static void free_marker(moe_device *d, moe_marker marker)
{
    if (marker)
        CALL(d, clReleaseEvent, marker);
}

/* clFinish would not tell of work that has failed. */
static void finish(moe_device *d, moe_stream stream)
{
    moe_marker end = NULL;
    record(d, stream, &end);
    if (end)
        await(d, end);
    free_marker(d, end);
}

static moe_address allocate(moe_device *d, size_t bytes)
{
    device *own = (device *)d;
    void **grown = realloc(own->allocations, (own->n_allocations + 1) * sizeof *grown);
    if (!grown)
        return 0;
    own->allocations = grown;
    void *memory = grown[own->n_allocations] = clSVMAlloc(own->context, READ_WRITE, bytes, ALIGNMENT);
    own->n_allocations += memory != NULL;
    own->version++;
    return moe_host_address(memory);
}

static void free_memory(moe_device *d, moe_address address)
{
    device *own = (device *)d;
    for (size_t i = 0; i < own->n_allocations; i++) {
        if (own->allocations[i] != moe_pointer_to(address))
            continue;
        for (moe_stream s = 0; s < MOE_STREAMS; s++)
            finish(d, s);
        clSVMFree(own->context, own->allocations[i]);
        own->allocations[i] = own->allocations[--own->n_allocations];
        own->version++;
        return;
    }
}

/* OpenCL has no way to pin memory that it does not own. */
static void *allocate_host(moe_device *d, size_t bytes)
{
    (void)d;
    return aligned_alloc(ALIGNMENT, moe_round_up(bytes, ALIGNMENT));
}

static void free_host(moe_device *d, void *memory)
{
    (void)d;
    free(memory);
}

static bool pin(moe_device *d, void *memory, size_t bytes)
{
    (void)d, (void)memory, (void)bytes;
    return true;
}

static void unpin(moe_device *d, void *memory)
{
    (void)d, (void)memory;
}

static bool build(device *own, int index)
{
    moe_device *d = &own->common;
    int code;
    void *program = own->programs[index] =
        clCreateProgramWithSource(own->context, 1, &moe_opencl_programs[index], NULL, &code);
    if (!check(d, "clCreateProgramWithSource", code))
        return false;
    if (!clBuildProgram(program, 1, &own->handle, "-w -cl-fp32-correctly-rounded-divide-sqrt", NULL, NULL))
        return true;
    size_t bytes = 0;
    clGetProgramBuildInfo(program, own->handle, BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (log)
        clGetProgramBuildInfo(program, own->handle, BUILD_LOG, bytes, log, NULL);
    moe_device_fail(d, "compiling its kernels", log ? log : "out of memory");
    free(log);
    return false;
}

static void launch(moe_device *d, const moe_launch *l, const void *job)
{
    device *own = (device *)d;
    kernel *k = &own->kernels[l->program][l->kernel];
    int code = 0;
    if (d->status != MOE_OK || (!own->programs[l->program] && !build(own, l->program)))
        return;
    if (!k->handle)
        k->handle = clCreateKernel(own->programs[l->program], moe_kernel_name(l->kernel), &code);
    if (!check(d, "clCreateKernel", code))
        return;
    if (k->knows != own->version)
        CALL(d, clSetKernelExecInfo, k->handle, KERNEL_POINTERS, own->n_allocations * sizeof(void *), own->allocations);
    k->knows = own->version;
    size_t all[] = {(size_t)l->groups[0] * l->threads, l->groups[1], l->groups[2]}, group[] = {l->threads, 1, 1};
    if (CALL(d, clSetKernelArg, k->handle, 0, l->job_bytes, job))
        CALL(d, clEnqueueNDRangeKernel, own->queues[MOE_COMPUTE_STREAM], k->handle, 3, NULL, all, group, AT_ONCE);
}

static void clear(moe_device *d, moe_address address, size_t bytes)
{
    CALL(d, clEnqueueSVMMemFill, queue_of(d, MOE_COMPUTE_STREAM), moe_pointer_to(address), "", 1, bytes, AT_ONCE);
}

static void copy(moe_device *d, moe_stream stream, const moe_copy *c)
{
    for (size_t row = 0; row <= c->more_rows; row++)
        CALL(d, clEnqueueSVMMemcpy, queue_of(d, stream), false, moe_pointer_to(c->to + row * c->to_pitch),
             moe_pointer_to(c->from + row * c->from_pitch), c->bytes, AT_ONCE);
}

const moe_driver moe_opencl_driver = {
    "opencl",      false,     list,   open_device, close_device, allocate,   free_memory,
    allocate_host, free_host, pin,    unpin,       launch,       clear,      copy,
    finish,        record,    follow, await,       has_passed,   ns_between, .free_marker = free_marker};
