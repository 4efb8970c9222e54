#include "coordinator/threads/team.h"

#include "shm/event.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_COPIED_ROWS = 16 };

/* What the threads of one node contend for. Only one of them touches another node's cache line in a dispatch. */
typedef struct {
    moe_event started;
    moe_tally finished;
    _Alignas(64) atomic_int next; /* of the loop under way; relaxed, since it hands out indices and no data */
    int end;
} node_group;

struct moe_team {
    node_group groups[MOE_MAX_NODES];
    moe_event finished;                     /* each node posts once in a dispatch */
    _Alignas(64) void (*task)(void *, int); /* NULL ends the threads */
    void *context;
    uint32_t epoch;
    const moe_topology *topology;
    const moe_affinity *affinity;
    atomic_int cores_taken;
    int n_helpers;
    pthread_t helpers[MOE_MAX_CORES];
};

static void take_part(moe_team *t, int core)
{
    int node = t->affinity->cores[core].node;
    t->task(t->context, core);
    if (moe_tally_arrive(&t->groups[node].finished, t->affinity->nodes[node].n_cores))
        moe_event_post(&t->finished);
}

static void *help(void *argument)
{
    moe_team *t = argument;
    int core = atomic_fetch_add(&t->cores_taken, 1) + 1;
    moe_topology_pin(t->topology, t->affinity->cores[core].cpu);
    for (uint32_t epoch = 1;; epoch++) {
        moe_event_await(&t->groups[t->affinity->cores[core].node].started, epoch, !t->affinity->oversubscribed, NULL);
        if (!t->task)
            return NULL;
        take_part(t, core);
    }
}

moe_status moe_team_open(const moe_topology *topology, const moe_affinity *affinity, moe_team **out, moe_error *err)
{
    *out = NULL;
    moe_team *t = aligned_alloc(_Alignof(moe_team), sizeof *t);
    if (!t)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *t = (moe_team){.topology = topology, .affinity = affinity};
    for (; t->n_helpers + 1 < affinity->n_cores; t->n_helpers++) {
        int cause = pthread_create(&t->helpers[t->n_helpers], NULL, help, t);
        if (cause) {
            moe_team_close(t);
            return moe_fail(err, MOE_ESYSTEM, "cannot start a thread: %s; lower -t, or raise ulimit -u or -v",
                            strerror(cause));
        }
    }
    moe_topology_pin(topology, affinity->cores[0].cpu);
    *out = t;
    return MOE_OK;
}

/* The posts publish the task and all that it reads; the tallies and `finished` bring its results back. */
static void dispatch(moe_team *t, void (*task)(void *context, int core), void *context)
{
    assert(t->finished.count == t->epoch); /* every node has finished the last task */
    t->task = task;
    t->context = context;
    for (int node = t->affinity->n_nodes - 1; node >= 0; node--)
        moe_event_post(&t->groups[node].started);
}

void moe_team_close(moe_team *t)
{
    if (!t)
        return;
    dispatch(t, NULL, NULL);
    for (int i = 0; i < t->n_helpers; i++)
        pthread_join(t->helpers[i], NULL);
    free(t);
}

void moe_team_run(moe_team *t, void (*task)(void *context, int core), void *context)
{
    dispatch(t, task, context);
    take_part(t, 0);
    t->epoch += t->affinity->n_nodes;
    moe_event_await(&t->finished, t->epoch, !t->affinity->oversubscribed, NULL);
}

static void assign(node_group *g, int first, int end)
{
    atomic_store_explicit(&g->next, first, memory_order_relaxed);
    g->end = end;
}

/* The next index, or -1. The load keeps threads that find nothing left from taking the cache line from each other. */
static int claim(node_group *g)
{
    if (atomic_load_explicit(&g->next, memory_order_relaxed) >= g->end)
        return -1;
    int index = atomic_fetch_add_explicit(&g->next, 1, memory_order_relaxed);
    return index < g->end ? index : -1;
}

typedef struct {
    moe_team *team;
    int n, grain;
    void (*task)(void *, int, int);
    void *context;
} loop;

/* A thread finishes its own node's grains, and then helps the others. */
static void run_loop(void *context, int core)
{
    const loop *l = context;
    const moe_affinity *a = l->team->affinity;
    for (int hop = 0; hop < a->n_nodes; hop++)
        for (int g; (g = claim(&l->team->groups[(a->cores[core].node + hop) % a->n_nodes])) >= 0;)
            for (int i = g * l->grain; i < l->n && i - g * l->grain < l->grain; i++)
                l->task(l->context, i, core);
}

void moe_team_for(moe_team *t, int n, int grain, void (*task)(void *context, int index, int core), void *context)
{
    assert(grain >= 1);
    if (n <= grain) {
        for (int i = 0; i < n; i++)
            task(context, i, 0);
        return;
    }
    const moe_affinity *a = t->affinity;
    int64_t grains = (n - 1) / grain + 1;
    for (int node = 0; node < a->n_nodes; node++) {
        int first = a->nodes[node].first_core, end = first + a->nodes[node].n_cores;
        assign(&t->groups[node], (int)(grains * first / a->n_cores), (int)(grains * end / a->n_cores));
    }
    moe_team_run(t, run_loop, &(loop){t, n, grain, task, context});
}

typedef struct {
    moe_team *team;
    void (*task)(void *, int, int, int);
    void *context;
} node_loop;

static void run_node_loop(void *context, int core)
{
    const node_loop *l = context;
    int node = l->team->affinity->cores[core].node;
    for (int index; (index = claim(&l->team->groups[node])) >= 0;)
        l->task(l->context, node, index, core);
}

void moe_team_for_nodes(moe_team *t, const int *counts, void (*task)(void *context, int node, int index, int core),
                        void *context)
{
    for (int node = 0; node < t->affinity->n_nodes; node++)
        assign(&t->groups[node], 0, counts[node]);
    moe_team_run(t, run_node_loop, &(node_loop){t, task, context});
}

bool moe_team_copy_rows(moe_team *t, int rows, void (*copy)(void *context, int node, int row, int core), void *context)
{
    if (t->affinity->n_nodes == 1 || rows < MIN_COPIED_ROWS)
        return false;
    for (int node = 0; node < t->affinity->n_nodes; node++)
        assign(&t->groups[node], 0, rows);
    moe_team_run(t, run_node_loop, &(node_loop){t, copy, context});
    return true;
}
