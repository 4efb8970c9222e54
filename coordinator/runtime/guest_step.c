#include "coordinator/runtime/guest_step.h"

#include <stdlib.h>
#include <string.h>

moe_status moe_guest_await(const moe_link *link, moe_order *room, size_t bytes, moe_error *err)
{
    link->receive(0, room, (int)bytes);
    MOE_TRY(moe_await_peer(link, 0, "", err));
    if (room->version != MOE_WIRE_VERSION)
        return moe_fail(err, MOE_EINPUT,
                        "rank 0 speaks protocol %d, and this moerun %d; install the same version on every host",
                        room->version, MOE_WIRE_VERSION);
    return MOE_OK;
}

moe_status moe_guest_open(moe_guest *g, moe_error *err)
{
    const moe_exchange *x = moe_pool_exchange(g->pool);
    MOE_TRY(moe_map(-1, 0, moe_order_bytes(&g->experts, g->top_k, x->max_tokens), &g->order, err));
    MOE_TRY(moe_map(-1, 0, moe_answer_bytes(&g->experts, g->top_k, x->max_tokens), &g->answer, err));
    g->rows = calloc(x->max_choices, sizeof *g->rows);
    g->choices = calloc(x->max_choices, sizeof *g->choices);
    return g->rows && g->choices ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
}

void moe_guest_close(moe_guest *g)
{
    g->link->abandon();
    moe_unmap(&g->order);
    moe_unmap(&g->answer);
    free(g->rows);
    free(g->choices);
}

static bool is_below(int32_t value, int32_t end)
{
    return value >= 0 && value < end;
}

moe_status moe_guest_check(const moe_guest *g, moe_error *err)
{
    const moe_exchange *x = moe_pool_exchange(g->pool);
    const moe_order *o = (const moe_order *)g->order.data;
    const int32_t *numbers = (const int32_t *)(o + 1);
    bool valid = o->kind == MOE_ORDER_STEP && is_below(o->layer, x->n_layers) &&
                 is_below(o->prefetch_layer, x->n_layers) && is_below(o->n_tokens, x->max_tokens + 1) &&
                 is_below(o->n_prefetches, x->n_experts + 1);
    for (int i = 0; valid && i < o->n_prefetches + o->n_tokens * g->top_k; i++)
        valid = is_below(numbers[i], x->n_experts) || (numbers[i] == -1 && i >= o->n_prefetches);
    return valid ? MOE_OK : moe_fail(err, MOE_EINPUT, "rank 0 sent a malformed step");
}

typedef struct {
    moe_guest *guest;
    moe_step step;
    moe_wire_sizes sizes;
    const uint8_t *inputs;
} job;

static void place_inputs(void *context, int core)
{
    const job *j = context;
    moe_pool *pool = j->guest->pool;
    for (int token = core; token < j->step.n_tokens; token += moe_pool_exchange(pool)->n_cores) {
        const uint8_t *from = j->inputs + token * j->sizes.all_input_bytes;
        for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; from += j->sizes.input_bytes[kind++]) {
            size_t stride;
            uint8_t *first = moe_pool_inputs(pool, kind, &stride);
            memcpy(first + token * stride, from, j->sizes.input_bytes[kind]);
        }
    }
}

static void gather_outputs(void *context, int core)
{
    const job *j = context;
    const moe_guest *g = j->guest;
    for (int i = core; i < j->step.n_tokens * g->top_k; i += moe_pool_exchange(g->pool)->n_cores)
        if (g->choices[i] >= 0)
            memcpy(g->answer.data + g->rows[i] * j->sizes.output_bytes,
                   moe_pool_output(g->pool, i / g->top_k, i % g->top_k), j->sizes.output_bytes);
}

static moe_status compute_rows(job *j, const int32_t *choices, int from, int to, moe_error *err)
{
    moe_guest *g = j->guest;
    for (int i = 0; i < j->step.n_tokens * g->top_k; i++)
        g->choices[i] = g->rows[i] >= from && g->rows[i] < to ? choices[i] : -1;
    moe_pool_start(g->pool, &j->step, g->team);
    MOE_TRY(moe_pool_await(g->pool, g->team, err));
    moe_team_run(g->team, gather_outputs, j);
    return MOE_OK;
}

/* A host that reads from its disk takes the step whole, since its workers plan their reads by steps. */
moe_status moe_guest_step(moe_guest *g, moe_host_report report, moe_error *err)
{
    const moe_order *o = (const moe_order *)g->order.data;
    const int32_t *prefetches = (const int32_t *)(o + 1), *choices = prefetches + o->n_prefetches;
    job j = {g,
             {o->layer, o->n_tokens, g->choices, false, o->prefetch_layer, o->n_prefetches, prefetches},
             moe_wire_sizes_of(&g->experts.layers[o->layer]),
             (const uint8_t *)(choices + o->n_tokens * g->top_k)};
    moe_team_run(g->team, place_inputs, &j);
    moe_pieces p = moe_cut_pieces(choices, o->n_tokens, g->top_k, moe_pool_exchange(g->pool)->n_experts, g->rows);
    for (int piece = 0, computed = 0; piece < p.count; piece++) {
        int end = p.starts[report.resident_share < 1 ? p.count : piece + 1];
        if (computed < end)
            MOE_TRY(compute_rows(&j, choices, computed, end, err));
        computed = end;
        uint8_t *start = g->answer.data + p.starts[piece] * j.sizes.output_bytes,
                *stop = g->answer.data + p.starts[piece + 1] * j.sizes.output_bytes;
        if (piece + 1 == p.count) {
            for (moe_disk_counter counter = 0; counter < MOE_DISK_COUNTERS; counter++)
                report.disk[counter] = moe_pool_disk_total(g->pool, counter);
            stop = mempcpy(stop, &report, sizeof report);
        }
        g->link->send(0, start, (int)(stop - start));
        if (piece + 1 < p.count)
            g->link->push();
    }
    return MOE_OK;
}
