#include "coordinator/runtime/guest.h"

#include "coordinator/runtime/guest_step.h"
#include "coordinator/runtime/local_host.h"

static size_t buffer_bytes(void *guest, int batch)
{
    const moe_guest *g = guest;
    return moe_order_bytes(&g->experts, g->top_k, batch) + moe_answer_bytes(&g->experts, g->top_k, batch);
}

/* The order that is being obeyed stays. */
static void shrink(void *guest, bool buffers)
{
    const moe_guest *g = guest;
    if (buffers)
        moe_discard(&g->answer, 0, g->answer.bytes);
}

static moe_host_report report_of(const moe_local_host *h)
{
    return (moe_host_report){.resident_share = h->budget.share, .peak_bytes = h->budget.peak_bytes};
}

static moe_status take_steps(moe_local_host *h, moe_guest *g, moe_error *err)
{
    g->pool = h->pool;
    g->team = h->team;
    MOE_TRY(moe_guest_open(g, err));
    for (moe_order *order = (moe_order *)g->order.data;;) {
        MOE_TRY(moe_guest_await(g->link, order, g->order.bytes, err));
        if (order->kind == MOE_ORDER_STOP)
            return MOE_OK;
        MOE_TRY(moe_guest_check(g, err));
        pthread_mutex_lock(&h->budget.lock);
        moe_status st = moe_budget_admit(&h->budget, order->n_tokens, err);
        if (st == MOE_OK)
            st = moe_guest_step(g, report_of(h), err);
        pthread_mutex_unlock(&h->budget.lock);
        MOE_TRY(st);
    }
}

static moe_status take_share(moe_local_host *h, const moe_order *order, moe_error *err)
{
    if (order->first_held < 0 || order->n_held < 1 || order->n_held > h->model->config.experts - order->first_held ||
        order->batch < 1)
        return moe_fail(err, MOE_EINPUT, "rank 0 sent a malformed share");
    MOE_TRY(moe_local_host_hold(h, order->first_held, order->n_held, NULL, err));
    h->settings.batch = order->batch;
    h->settings.widest_batch = 0;
    moe_budget_plan(&h->budget, order->kind == MOE_ORDER_PLAN);
    if (order->kind == MOE_ORDER_PLAN)
        return MOE_OK;
    MOE_TRY(moe_local_host_launch(h, NULL, err));
    moe_budget_peak_bytes(&h->budget);
    return MOE_OK;
}

/* Answers orders until it has loaded its share, or is told to stop. */
static moe_status negotiate(moe_local_host *h, moe_order *order, moe_error *err)
{
    const moe_link *link = h->settings.link;
    do {
        moe_greeting greeting;
        moe_host_report report;
        MOE_TRY(moe_guest_await(link, order, sizeof *order, err));
        if (order->kind == MOE_ORDER_GREET) {
            MOE_TRY(moe_local_host_introduce(h, &greeting, err));
            link->send(0, &greeting, sizeof greeting);
        } else if (order->kind != MOE_ORDER_STOP) {
            MOE_TRY(take_share(h, order, err));
            report = report_of(h);
            link->send(0, &report, sizeof report);
        }
        MOE_TRY(moe_await_peer(link, 0, "", err));
    } while (order->kind != MOE_ORDER_LOAD && order->kind != MOE_ORDER_STOP);
    return MOE_OK;
}

moe_status moe_serve_as_guest(const moe_model *model, const moe_settings *settings, moe_error *err)
{
    moe_local_host host;
    moe_order order;
    moe_guest guest = {.link = settings->link, .experts = moe_experts_of(model), .top_k = model->config.top_k};
    moe_status st = moe_local_host_open(&host, model, settings, err);
    host.budget.client = (moe_budget_client){.context = &guest, .buffer_bytes = buffer_bytes, .shrink = shrink};
    if (st == MOE_OK)
        st = negotiate(&host, &order, err);
    if (st == MOE_OK && order.kind == MOE_ORDER_LOAD)
        st = take_steps(&host, &guest, err);
    moe_guest_close(&guest);
    moe_local_host_close(&host);
    return st;
}
