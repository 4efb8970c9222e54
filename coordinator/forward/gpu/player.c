/*
 * Runs a list of commands. One that has been seen before is replayed as a graph, which hands off to the workers through
 * two flags in the host's memory. Any other is queued as it goes, and the host waits for each signal.
 */
#include "coordinator/forward/gpu/state.h"
#include "shm/event.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    LEAST_GRAPH = 8, /* commands; fewer are as quick to queue */
    SPINS_PER_CHECK = 1 << 14,
};

static void fill_idle_time(moe_gpu *g)
{
    moe_device_counts(g)->expert_bytes += moe_gpu_cache_send_one(&g->cache);
}

/* Keeps the transfer stream one step ahead. */
static void signal_directly(moe_gpu *g, int step, int *streamed)
{
    moe_device *d = g->device;
    d->driver->record(d, MOE_COMPUTE_STREAM, &g->reached);
    for (; *streamed <= step + 1 && *streamed < g->n_expert_steps; ++*streamed)
        if (g->expert_steps[*streamed].streams)
            moe_gpu_stream_experts(g, *streamed);
    if (g->expert_steps[step].streams) {
        d->driver->follow(d, MOE_COMPUTE_STREAM, g->loaded[step % 2]);
        moe_stopwatch_mark(&g->stopwatch, MOE_COMPUTE_STREAM, MOE_DEVICE_WAIT_FOR_BUS);
    }
}

static moe_status wait_directly(moe_gpu *g, int step, moe_error *err)
{
    moe_device *d = g->device;
    d->driver->record(d, MOE_COMPUTE_STREAM, &g->used[step % 2]);
    fill_idle_time(g);
    d->driver->await(d, g->reached);
    MOE_TRY(moe_device_status(d, err));
    MOE_TRY(moe_gpu_serve(g, step, err));
    if (g->expert_steps[step].streams)
        moe_gpu_balance(g, step);
    moe_stopwatch_mark(&g->stopwatch, MOE_COMPUTE_STREAM, MOE_DEVICE_WAIT_FOR_WORKERS);
    return MOE_OK;
}

static int label_of(const moe_gpu_command *c)
{
    return !c                              ? MOE_UNTIMED
           : c->kind == MOE_COMMAND_LAUNCH ? (int)c->phase
           : c->kind == MOE_COMMAND_COPY   ? MOE_DEVICE_COPIES
                                           : MOE_UNTIMED;
}

static moe_status play_directly(moe_gpu *g, moe_error *err)
{
    int streamed = 0;
    if (g->n_expert_steps && g->expert_steps[0].streams)
        moe_gpu_stream_experts(g, streamed++);
    moe_stopwatch_mark(&g->stopwatch, MOE_COMPUTE_STREAM, MOE_UNTIMED);
    for (const moe_gpu_command *c = NULL; (c = moe_next_command(&g->list, c));) {
        if (c->kind == MOE_COMMAND_SIGNAL) {
            signal_directly(g, c->step, &streamed);
        } else if (c->kind == MOE_COMMAND_WAIT) {
            MOE_TRY(wait_directly(g, c->step, err));
        } else {
            moe_queue_command(g->device, c);
            if (label_of(c) != label_of(moe_next_command(&g->list, c)))
                moe_stopwatch_mark(&g->stopwatch, MOE_COMPUTE_STREAM, label_of(c));
        }
    }
    return MOE_OK;
}

/* A new part begins at a wait, once the last has MOE_GRAPH_COMMANDS. */
static void capture(moe_gpu *g, moe_graph_entry *e)
{
    moe_device *d = g->device;
    moe_graph_part *part = e->parts = calloc(g->n_expert_steps + 1, sizeof *part);
    if (!part)
        return;
    d->driver->begin_graph(d);
    int count = 0, SEG = atoi(getenv("SEG") ? getenv("SEG") : "8");
    for (const moe_gpu_command *c = NULL; (c = moe_next_command(&g->list, c)); count++) {
        if (c->kind == MOE_COMMAND_WAIT && (count >= SEG || !d->graphs_can_wait)) {
            part++->graph = d->driver->end_graph(d);
            part->first_step = c->step;
            d->driver->begin_graph(d);
            count = 0;
        }
        if (c->kind == MOE_COMMAND_SIGNAL)
            d->driver->set_flag(d, g->signalled, c->step + 1);
        else if (c->kind == MOE_COMMAND_WAIT && d->graphs_can_wait)
            d->driver->wait_for_flag(d, g->served, c->step + 1);
        else if (c->kind != MOE_COMMAND_WAIT)
            moe_queue_command(d, c);
    }
    part->graph = d->driver->end_graph(d);
    e->n_parts = (int)(part - e->parts) + 1;
}

void moe_gpu_forget_graph(moe_gpu *g, moe_graph_entry *e)
{
    for (int i = 0; i < e->n_parts; i++)
        g->device->driver->free_graph(g->device, e->parts[i].graph);
    free(e->parts);
    *e = (moe_graph_entry){0};
}

/* NULL at a list's first sight. The list that was used longest ago is forgotten. */
static const moe_graph_entry *graph_for(moe_gpu *g)
{
    bool suits =
        g->device->driver->replay && !getenv("NOGRAPH") && !g->stopwatch.running && g->list.count >= LEAST_GRAPH;
    for (int i = 0; i < g->n_expert_steps; i++)
        suits &= !g->expert_steps[i].streams;
    if (!suits)
        return NULL;
    XXH128_hash_t key = XXH3_128bits(g->list.data, g->list.bytes);
    moe_graph_entry *oldest = g->graphs;
    for (moe_graph_entry *e = g->graphs; e < g->graphs + MOE_MAX_GRAPHS; e++) {
        if (e->key[0] == key.low64 && e->key[1] == key.high64) {
            e->last_use = ++g->n_lists;
            if (!e->parts)
                capture(g, e);
            return e->parts ? e : NULL;
        }
        oldest = e->last_use < oldest->last_use ? e : oldest;
    }
    moe_gpu_forget_graph(g, oldest);
    *oldest = (moe_graph_entry){{key.low64, key.high64}, .last_use = ++g->n_lists};
    return NULL;
}

/* A device that has failed sets no more flags, but its driver then tells of that. */
static moe_status await_signal(moe_gpu *g, uint32_t count, moe_error *err)
{
    moe_device *d = g->device;
    for (uint32_t spins = 1; atomic_load(g->signalled) < count && d->status == MOE_OK; spins++) {
        moe_relax();
        if (spins % SPINS_PER_CHECK == 0 && d->driver->is_idle(d) && atomic_load(g->signalled) < count)
            moe_device_fail(d, "a graph", "it ended without its signal");
    }
    return moe_device_status(d, err);
}

/* The device's waits cannot be cancelled. So a restarted worker redoes its step before the flag is set, and after a
 * failure all waits are released, and the results thrown away. */
static moe_status replay(moe_gpu *g, const moe_graph_entry *e, moe_error *err)
{
    moe_device *d = g->device;
    atomic_store(g->signalled, 0);
    atomic_store(g->served, 0);
    d->driver->replay(d, e->parts[0].graph);
    const moe_graph_part *next = e->parts + 1;
    moe_status st = MOE_OK;
    for (int step = 0; step < g->n_expert_steps && st == MOE_OK; step++) {
        if (!g->expert_steps[step].on_workers)
            continue;
        bool starts_part = next < e->parts + e->n_parts && next->first_step == step;
        if (starts_part && d->graphs_can_wait)
            d->driver->replay(d, next++->graph);
        fill_idle_time(g);
        st = await_signal(g, step + 1, err);
        st = st ? st : moe_gpu_serve(g, step, err);
        atomic_store(g->served, st ? MOE_MAX_LAYERS : step + 1);
        if (starts_part && !d->graphs_can_wait && st == MOE_OK)
            d->driver->replay(d, next++->graph);
    }
    moe_device_counts(g)->graphs++;
    return st;
}

moe_status moe_gpu_play(moe_gpu *g, moe_error *err)
{
    moe_device *d = g->device;
    moe_recorder *r = g->config.recorder;
    if (g->list.failed)
        return moe_clear_commands(&g->list, err);
    moe_stopwatch_start(&g->stopwatch, d, r->profile->choices || r->timeline.file);
    moe_gpu_cache_publish(&g->cache);
    const moe_graph_entry *graph = graph_for(g);
    moe_status st = graph ? replay(g, graph, err) : play_directly(g, err);
    d->driver->finish(d, MOE_COMPUTE_STREAM);
    if (st != MOE_OK)
        d->driver->finish(d, MOE_TRANSFER_STREAM);
    st = st ? st : moe_device_status(d, err);
    if (st == MOE_OK) {
        moe_gpu_review_experts(g);
        moe_stopwatch_report(&g->stopwatch, r);
    }
    return st;
}
