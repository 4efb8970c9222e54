/*
 * Replays a list that has been seen before as graphs, which hand off to the workers through two flags in pinned memory.
 *
 * A list is cut at each of its waits. One graph for all of it would hang: the launch of a large graph returns only once
 * the device has got through some of it, and the thread that launches is the one that must set the flag. Each part is
 * launched while the device still runs the one before, so that costs no time.
 */
#include "coordinator/forward/gpu/state.h"
#include "shm/event.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    LEAST_GRAPH = 8, /* commands; fewer are as quick to queue */
    SPINS_PER_CHECK = 1 << 14,
};

static bool can_wait(const moe_gpu *g, const moe_gpu_command *wait)
{
    int count = 0;
    for (const moe_gpu_command *c = wait; (c = moe_next_command(&g->list, c)) && c->kind != MOE_COMMAND_WAIT;)
        count++;
    return g->device->graphs_can_wait && count <= MOE_LARGEST_GRAPH;
}

static void capture(moe_gpu *g, moe_graph_entry *e)
{
    moe_device *d = g->device;
    moe_graph_part *part = e->parts = calloc(g->n_expert_steps + 1, sizeof *part);
    if (!part)
        return;
    d->driver->begin_graph(d);
    for (const moe_gpu_command *c = NULL; (c = moe_next_command(&g->list, c));) {
        if (c->kind == MOE_COMMAND_WAIT) {
            part++->graph = d->driver->end_graph(d);
            *part = (moe_graph_part){.step = c->step, .waits = can_wait(g, c)};
            d->driver->begin_graph(d);
            if (part->waits)
                d->driver->wait_for_flag(d, g->served, c->step + 1);
        } else if (c->kind == MOE_COMMAND_SIGNAL) {
            d->driver->set_flag(d, g->signalled, c->step + 1);
        } else {
            moe_queue_command(d, c);
        }
    }
    part->graph = d->driver->end_graph(d);
    e->n_parts = (int)(part - e->parts) + 1;
}

static void forget(moe_gpu *g, moe_graph_entry *e)
{
    for (int i = 0; i < e->n_parts; i++)
        g->device->driver->free_graph(g->device, e->parts[i].graph);
    free(e->parts);
    *e = (moe_graph_entry){0};
}

void moe_gpu_forget_graphs(moe_gpu *g)
{
    for (int i = 0; i < MOE_MAX_GRAPHS; i++)
        forget(g, &g->graphs[i]);
}

/* The list that was used longest ago is forgotten. */
const moe_graph_entry *moe_gpu_find_graph(moe_gpu *g)
{
    bool suits = g->device->driver->replay && !g->stopwatch.running && g->list.count >= LEAST_GRAPH;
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
    forget(g, oldest);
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

/* The device's wait cannot be cancelled. So a restarted worker redoes its step before the flag is set, and after a
 * failure the flag is set too, and the results thrown away. */
moe_status moe_gpu_replay(moe_gpu *g, const moe_graph_entry *e, moe_error *err)
{
    moe_device *d = g->device;
    atomic_store(g->signalled, 0);
    atomic_store(g->served, 0);
    d->driver->replay(d, e->parts[0].graph);
    for (const moe_graph_part *part = e->parts + 1; part < e->parts + e->n_parts; part++) {
        if (part->waits)
            d->driver->replay(d, part->graph);
        moe_device_counts(g)->expert_bytes += moe_gpu_cache_send_one(&g->cache);
        moe_status st = await_signal(g, part->step + 1, err);
        st = st ? st : moe_gpu_serve(g, part->step, err);
        atomic_store(g->served, part->step + 1);
        MOE_TRY(st);
        if (!part->waits)
            d->driver->replay(d, part->graph);
    }
    moe_device_counts(g)->graphs++;
    return MOE_OK;
}
