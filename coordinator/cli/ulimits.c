#include "coordinator/cli/ulimits.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 8 << 20, GUARD_BYTES = 1 << 20, LEAST_DESCRIPTORS = 20 };

static void size_thread_stacks(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

/* The main thread changes stacks, since on another thread `body` would not get the process's signals. */
moe_status moe_run_on_full_stack(void (*body)(void), moe_error *err)
{
    size_thread_stacks();
    struct rlimit stack_limit, space_limit;
    getrlimit(RLIMIT_STACK, &stack_limit);
    getrlimit(RLIMIT_AS, &space_limit); /* the first stack grows as it is used, and crashes if it cannot */
    if (stack_limit.rlim_cur >= STACK_BYTES && space_limit.rlim_cur == RLIM_INFINITY) {
        body();
        return MOE_OK;
    }
    static ucontext_t caller, callee;
    char *stack = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE) ||
        getcontext(&callee))
        return moe_fail(err, MOE_ENOMEM, "cannot map a stack: %s; raise ulimit -v", strerror(errno));
    callee.uc_stack = (stack_t){.ss_sp = stack + GUARD_BYTES, .ss_size = STACK_BYTES};
    callee.uc_link = &caller;
    makecontext(&callee, body, 0);
    swapcontext(&caller, &callee);
    return MOE_OK;
}

moe_status moe_check_descriptors(moe_error *err)
{
    int taken[LEAST_DESCRIPTORS], n = 0;
    while (n < LEAST_DESCRIPTORS && (taken[n] = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
        n++;
    for (int i = 0; i < n; i++)
        close(taken[i]);
    if (n == LEAST_DESCRIPTORS)
        return MOE_OK;
    return moe_fail(err, MOE_ESYSTEM, "only %d more files may be opened, and %d are needed; raise ulimit -n", n,
                    LEAST_DESCRIPTORS);
}
