/* An engine as one of several hosts. Rank 0 has the trunk and a share of the experts; a guest has only a share. */
#include "base/file.h"
#include "coordinator/forward/state.h"
#include "coordinator/runtime/guest_step.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* From every tensor's name, shape and type, and the start and end of its data: a guest never reads the whole file. */
static moe_status identify(const moe_gguf *g, uint64_t *id, moe_error *err)
{
    enum { SAMPLE_BYTES = 256 };
    *id = 0;
    for (const moe_tensor *t = g->tensors; t < g->tensors + g->n_tensors; t++) {
        uint8_t sample[SAMPLE_BYTES];
        size_t bytes = t->bytes < SAMPLE_BYTES ? t->bytes : SAMPLE_BYTES;
        *id = XXH3_64bits_withSeed(t->name, strlen(t->name), *id + moe_types[t->type].gguf_id);
        *id = XXH3_64bits_withSeed(t->dims, sizeof t->dims, *id);
        for (int end = 0; end < 2; end++) {
            MOE_TRY(moe_read_at(g->files[t->file].fd, g->files[t->file].path, t->offset + end * (t->bytes - bytes),
                                bytes, sample, err));
            *id = XXH3_64bits_withSeed(sample, bytes, *id);
        }
    }
    return MOE_OK;
}

static moe_status introduce(moe_runtime *e, moe_greeting *g, moe_error *err)
{
    int widest_batch = e->settings.widest_batch;
    e->settings.widest_batch = 0;
    moe_budget_plan(e, false);
    e->settings.widest_batch = widest_batch;
    *g = (moe_greeting){.room_bytes = e->budget.limit - (int64_t)moe_budget_need(e, 0),
                        .threads = e->settings.threads,
                        .workers = e->settings.workers};
    gethostname(g->name, sizeof g->name - 1);
    return identify(e->model->config.gguf, &g->model_id, err);
}

moe_status moe_recruit_hosts(moe_runtime *e, moe_error *err)
{
    moe_greeting own;
    moe_experts experts = moe_experts_of(e->model);
    MOE_TRY(introduce(e, &own, err));
    own.room_bytes -= (int64_t)moe_answer_bytes(&experts, e->model->config.top_k, e->settings.batch);
    MOE_TRY(moe_hosts_open(e->settings.link, &experts, e->model->config.top_k, &own, &e->hosts, err));
    return moe_runtime_hold(e, 0, moe_hosts_at(e->hosts, 0)->n_held, err);
}

static moe_host_report report_of(const moe_runtime *e)
{
    return (moe_host_report){.resident_share = e->budget.share, .peak_bytes = e->budget.peak_bytes};
}

static moe_status take_step(moe_runtime *e, moe_guest *g, moe_error *err)
{
    int rows = e->budget.rows;
    MOE_TRY(moe_guest_check(g, err));
    MOE_TRY(moe_budget_admit(e, ((const moe_order *)g->order.data)->n_tokens, err));
    if (e->budget.rows < rows)
        moe_guest_clear_buffers(g);
    return moe_guest_step(g, report_of(e), err);
}

static moe_status take_steps(moe_runtime *e, moe_guest *g, moe_error *err)
{
    MOE_TRY(moe_guest_open(g, err));
    for (moe_order *order = (moe_order *)g->order.data;;) {
        MOE_TRY(moe_guest_await(g->link, order, g->order.bytes, err));
        if (order->kind == MOE_ORDER_STOP)
            return MOE_OK;
        pthread_mutex_lock(&e->budget.lock);
        moe_status st = take_step(e, g, err);
        pthread_mutex_unlock(&e->budget.lock);
        MOE_TRY(st);
    }
}

static moe_status take_share(moe_runtime *e, const moe_order *order, moe_error *err)
{
    if (order->first_held < 0 || order->n_held < 1 || order->n_held > e->model->config.experts - order->first_held ||
        order->batch < 1)
        return moe_fail(err, MOE_EINPUT, "rank 0 sent a malformed share");
    MOE_TRY(moe_runtime_hold(e, order->first_held, order->n_held, err));
    e->settings.batch = order->batch;
    e->settings.widest_batch = 0;
    moe_budget_plan(e, order->kind == MOE_ORDER_PLAN);
    return order->kind == MOE_ORDER_PLAN ? MOE_OK : moe_runtime_start(e, err);
}

/* Answers orders until it has loaded its share, or is told to stop. */
static moe_status negotiate(moe_runtime *e, moe_order *order, moe_error *err)
{
    const moe_link *link = e->settings.link;
    do {
        moe_greeting greeting;
        moe_host_report report;
        MOE_TRY(moe_guest_await(link, order, sizeof *order, err));
        if (order->kind == MOE_ORDER_GREET) {
            MOE_TRY(introduce(e, &greeting, err));
            link->send(0, &greeting, sizeof greeting);
        } else if (order->kind != MOE_ORDER_STOP) {
            MOE_TRY(take_share(e, order, err));
            if (order->kind == MOE_ORDER_LOAD)
                moe_runtime_peak_bytes(e);
            report = report_of(e);
            link->send(0, &report, sizeof report);
        }
        MOE_TRY(moe_await_peer(link, 0, "", err));
    } while (order->kind != MOE_ORDER_LOAD && order->kind != MOE_ORDER_STOP);
    return MOE_OK;
}

moe_status moe_serve_as_guest(const moe_model *model, const moe_settings *settings, moe_error *err)
{
    moe_runtime *e;
    moe_order order;
    moe_guest guest = {.link = settings->link, .experts = moe_experts_of(model), .top_k = model->config.top_k};
    moe_status st = moe_runtime_make(model, settings, &e, err);
    if (st == MOE_OK)
        st = negotiate(e, &order, err);
    if (st == MOE_OK && order.kind == MOE_ORDER_LOAD) {
        guest.pool = e->pool;
        guest.team = e->team;
        st = take_steps(e, &guest, err);
    }
    moe_guest_close(&guest);
    moe_runtime_close(e);
    return st;
}
