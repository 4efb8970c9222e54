/*
 * Takes the place of the driver for CUDA in a second build of moerun, and runs on PoCL. So what only CUDA has is tested
 * without a GPU: graphs, flags, and kernels that use the host's memory. It is as strict as the real one in two ways: a
 * copy may not leave its allocation, and the launch of a large graph blocks.
 */
#include "coordinator/forward/gpu/drivers/driver.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NODES = 4096, BLOCKING_NODES = 64, MOST_RANGES = 4096 };

typedef struct {
    enum { LAUNCH, COPY, SET_FLAG, WAIT_FOR_FLAG } kind;
    moe_launch launch;
    moe_copy copy;
    _Atomic uint32_t *flag;
    uint32_t value;
    uint64_t job[MOE_GPU_JOB_BYTES / 8];
} node;

/* Each replay has a thread, which first joins that of the replay before. */
typedef struct {
    moe_device *device;
    bool follows;
    pthread_t earlier;
    int n_nodes;
    node nodes[MOST_NODES];
} graph;

static const moe_driver *const real = &moe_opencl_driver;
static graph *capturing;
static pthread_t latest;
static bool replaying;
static atomic_int unfinished;
static struct {
    moe_address start, end;
} ranges[MOST_RANGES];

static void drain(void)
{
    assert(!capturing);
    if (replaying)
        pthread_join(latest, NULL);
    replaying = false;
}

static void disguise(moe_device_info *info)
{
    memcpy(info->id, "cuda:0", sizeof "cuda:0");
    info->is_cpu = false;
}

static int list(moe_device_info out[MOE_MAX_DEVICES], moe_error *why)
{
    int n = real->list(out, why) > 0;
    disguise(out);
    return n;
}

static moe_device *open_device(int index)
{
    moe_device *d = real->open(index);
    if (d) {
        disguise(&d->info);
        d->driver = &moe_cuda_driver;
        d->reads_host = true;
    }
    return d;
}

static void replace_range(moe_address old, moe_address start, size_t bytes)
{
    int i = 0;
    while (i < MOST_RANGES - 1 && ranges[i].start != old)
        i++;
    assert(ranges[i].start == old);
    ranges[i].start = start;
    ranges[i].end = start + bytes;
}

static moe_address allocate(moe_device *d, size_t bytes)
{
    drain();
    moe_address address = real->allocate(d, bytes);
    replace_range(0, address, address ? bytes : 0);
    return address;
}

static void free_memory(moe_device *d, moe_address address)
{
    drain();
    replace_range(address, 0, 0);
    real->free(d, address);
}

static bool pin(moe_device *d, void *memory, size_t bytes)
{
    (void)d;
    replace_range(0, moe_host_address(memory), bytes);
    return true;
}

static void unpin(moe_device *d, void *memory)
{
    (void)d;
    replace_range(moe_host_address(memory), 0, 0);
}

static void *allocate_host(moe_device *d, size_t bytes)
{
    return moe_pointer_to(allocate(d, bytes));
}

static void free_host(moe_device *d, void *memory)
{
    free_memory(d, moe_host_address(memory));
}

static bool is_known(moe_address start, size_t bytes)
{
    for (int i = 0; i < MOST_RANGES; i++) {
        if (start >= ranges[i].start && start < ranges[i].end) {
            assert(start + bytes <= ranges[i].end);
            return true;
        }
    }
    return false;
}

static node *add_node(node n)
{
    assert(capturing->n_nodes < MOST_NODES);
    return memcpy(&capturing->nodes[capturing->n_nodes++], &n, sizeof n);
}

static void launch(moe_device *d, const moe_launch *l, const void *job)
{
    assert(l->groups[0] > 0 && l->groups[1] > 0 && l->groups[2] > 0 && (l->groups[1] | l->groups[2]) < 1 << 16);
    if (capturing) {
        memcpy(add_node((node){LAUNCH, .launch = *l})->job, job, l->job_bytes);
        return;
    }
    drain();
    real->launch(d, l, job);
}

static void copy(moe_device *d, moe_stream stream, const moe_copy *c)
{
    bool to_known = is_known(c->to, c->more_rows * c->to_pitch + c->bytes);
    bool from_known = is_known(c->from, c->more_rows * c->from_pitch + c->bytes);
    assert(capturing ? to_known && from_known : to_known || from_known);
    if (capturing) {
        add_node((node){COPY, .copy = *c});
        return;
    }
    if (stream == MOE_COMPUTE_STREAM)
        drain();
    real->copy(d, stream, c);
}

static void finish(moe_device *d, moe_stream stream)
{
    if (stream == MOE_COMPUTE_STREAM)
        drain();
    real->finish(d, stream);
}

static void begin_graph(moe_device *d)
{
    capturing = calloc(1, sizeof *capturing);
    assert(capturing);
    capturing->device = d;
}

static void *end_graph(moe_device *d)
{
    (void)d;
    graph *g = capturing;
    capturing = NULL;
    return g;
}

static void set_flag(moe_device *d, const void *flag, uint32_t value)
{
    (void)d;
    add_node((node){SET_FLAG, .flag = (_Atomic uint32_t *)flag, value, {0}});
}

static void wait_for_flag(moe_device *d, const void *flag, uint32_t value)
{
    (void)d;
    add_node((node){WAIT_FOR_FLAG, .flag = (_Atomic uint32_t *)flag, value, {0}});
}

static void *run_graph(void *context)
{
    const graph *g = context;
    moe_device *d = g->device;
    if (g->follows)
        pthread_join(g->earlier, NULL);
    for (const node *n = g->nodes; n < g->nodes + g->n_nodes && d->status == MOE_OK; n++) {
        if (n->kind == LAUNCH)
            real->launch(d, &n->launch, n->job);
        else if (n->kind == COPY)
            real->copy(d, MOE_COMPUTE_STREAM, &n->copy);
        else
            real->finish(d, MOE_COMPUTE_STREAM);
        if (n->kind == SET_FLAG && d->status == MOE_OK)
            *n->flag = n->value;
        while (n->kind == WAIT_FOR_FLAG && *n->flag < n->value)
            sched_yield();
    }
    unfinished--;
    return NULL;
}

static void replay(moe_device *d, void *recorded)
{
    (void)d;
    graph *g = recorded;
    g->follows = replaying;
    g->earlier = latest;
    unfinished++;
    replaying = pthread_create(&latest, NULL, run_graph, g) == 0;
    assert(replaying);
    if (g->n_nodes > BLOCKING_NODES)
        drain();
}

static bool is_idle(moe_device *d)
{
    (void)d;
    sched_yield();
    return !unfinished;
}

static void free_graph(moe_device *d, void *recorded)
{
    (void)d;
    free(recorded);
}

/* The rest are OpenCL's own. */
#define FORWARD(result, name, parameters, ...) \
    static result forward_##name parameters    \
    {                                          \
        return real->name(__VA_ARGS__);        \
    }
FORWARD(void, close, (moe_device * d), d)
FORWARD(void, clear, (moe_device * d, moe_address address, size_t bytes), d, address, bytes)
FORWARD(void, record, (moe_device * d, moe_stream stream, moe_marker *marker), d, stream, marker)
FORWARD(void, follow, (moe_device * d, moe_stream stream, moe_marker marker), d, stream, marker)
FORWARD(void, await, (moe_device * d, moe_marker marker), d, marker)
FORWARD(bool, has_passed, (moe_device * d, moe_marker marker), d, marker)
FORWARD(uint64_t, ns_between, (moe_device * d, moe_marker earlier, moe_marker later), d, earlier, later)
FORWARD(void, free_marker, (moe_device * d, moe_marker marker), d, marker)

const moe_driver moe_cuda_driver = {"cuda",
                                    true,
                                    list,
                                    open_device,
                                    forward_close,
                                    allocate,
                                    free_memory,
                                    allocate_host,
                                    free_host,
                                    pin,
                                    unpin,
                                    launch,
                                    forward_clear,
                                    copy,
                                    finish,
                                    forward_record,
                                    forward_follow,
                                    forward_await,
                                    forward_has_passed,
                                    forward_ns_between,
                                    forward_free_marker,
                                    begin_graph,
                                    end_graph,
                                    set_flag,
                                    wait_for_flag,
                                    replay,
                                    is_idle,
                                    free_graph};
