/* Runs a list of commands: as graphs if it can, and else by queueing them, with the host waiting for each signal. */
#include "coordinator/forward/gpu/state.h"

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
    moe_device_counts(g)->expert_bytes += moe_gpu_cache_send_one(&g->cache);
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

moe_status moe_gpu_play(moe_gpu *g, moe_error *err)
{
    moe_device *d = g->device;
    moe_recorder *r = g->config.recorder;
    if (g->list.failed)
        return moe_clear_commands(&g->list, err);
    moe_stopwatch_start(&g->stopwatch, d, r->profile->choices || r->timeline.file);
    moe_gpu_cache_publish(&g->cache);
    const moe_graph_entry *graph = moe_gpu_find_graph(g);
    moe_status st = graph ? moe_gpu_replay(g, graph, err) : play_directly(g, err);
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
