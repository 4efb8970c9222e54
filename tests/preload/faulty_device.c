/*
 * Preloaded, it stands between moerun and the drivers of CUDA and OpenCL, which misbehave as MOERUN_TEST_FAULT says:
 *
 *   old     CUDA's driver is there, but has none of the functions
 *   idle    kernels do not run, and nothing tells of that
 *   /PATH   once that file exists, the device is lost: kernels do not run, and waits fail
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OPENCL_WORK_FAILED = -14, CUDA_LAUNCH_FAILED = 719 };

static void *cuda, *opencl;

static const char *fault(void)
{
    const char *text = getenv("MOERUN_TEST_FAULT");
    return text ? text : "";
}

static bool is_lost(void)
{
    return fault()[0] == '/' && access(fault(), F_OK) == 0;
}

static bool runs_kernels(void)
{
    return strcmp(fault(), "idle") != 0 && !is_lost();
}

#define REAL(library, name) (__extension__(__typeof__(&(name))) dlsym(library, #name))

/* A driver's functions are then looked up in the whole process, where those below come first. */
void *dlopen(const char *file, int mode)
{
    bool is_cuda = file && strcmp(file, "libcuda.so.1") == 0, is_opencl = file && strcmp(file, "libOpenCL.so.1") == 0;
    if (!is_cuda && !is_opencl)
        return REAL(RTLD_NEXT, dlopen)(file, mode);
    void **driver = is_cuda ? &cuda : &opencl;
    if (strcmp(fault(), "old") != 0 && !(*driver = REAL(RTLD_NEXT, dlopen)(file, mode | RTLD_GLOBAL)))
        return NULL;
    return REAL(RTLD_NEXT, dlopen)(NULL, mode);
}

#define LAUNCH(library, name, parameters, ...)                        \
    int name parameters; /* NOLINT(bugprone-macro-parentheses) */     \
    int name parameters  /* NOLINT(bugprone-macro-parentheses) */     \
    {                                                                 \
        return runs_kernels() ? REAL(library, name)(__VA_ARGS__) : 0; \
    }

#define WAIT(library, name, failure, parameters, ...)             \
    int name parameters; /* NOLINT(bugprone-macro-parentheses) */ \
    int name parameters  /* NOLINT(bugprone-macro-parentheses) */ \
    {                                                             \
        int code = REAL(library, name)(__VA_ARGS__);              \
        return is_lost() ? (failure) : code;                      \
    }

/* clang-format off */
LAUNCH(opencl, clEnqueueNDRangeKernel,
       (void *queue, void *kernel, unsigned dims, void *offset, void *all, void *group, unsigned n, void *after, void *event),
       queue, kernel, dims, offset, all, group, n, after, event)
WAIT(opencl, clWaitForEvents, OPENCL_WORK_FAILED, (unsigned n, void *events), n, events)

LAUNCH(cuda, cuLaunchKernel,
       (void *kernel, int x, int y, int z, int tx, int ty, int tz, unsigned shared, void *stream, void *job, void *extra),
       kernel, x, y, z, tx, ty, tz, shared, stream, job, extra)
LAUNCH(cuda, cuGraphLaunch, (void *graph, void *stream), graph, stream)
WAIT(cuda, cuStreamSynchronize, CUDA_LAUNCH_FAILED, (void *stream), stream)
WAIT(cuda, cuEventSynchronize, CUDA_LAUNCH_FAILED, (void *event), event)
WAIT(cuda, cuEventQuery, CUDA_LAUNCH_FAILED, (void *event), event)
/* clang-format on */
