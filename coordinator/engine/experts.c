/* The coordinator's side of a layer's routed experts: routing before the workers' pass, and the reduce after it. */
#include "coordinator/engine/state.h"

#include <string.h>

_Static_assert(MOE_PHASE_DOWN - MOE_PHASE_GATE_UP == MOE_STEP_DOWN, "the workers' phases stand in the same order");

/* Top-k by insertion. An expert passes only those that it beats, so ties go to the lower id. */
static void choose(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_config *c = &e->model->config;
    float *scores = moe_row_of(e->scores, row), *weights = e->chosen_weights + row * c->top_k;
    int32_t *chosen = e->chosen + row * c->top_k;
    e->kernels.vector.softmax(scores, c->experts);
    for (int expert = 0; expert < c->experts; expert++) {
        if (expert >= c->top_k && !(scores[expert] > weights[c->top_k - 1]))
            continue;
        int rank = expert < c->top_k ? expert : c->top_k - 1;
        for (; rank > 0 && scores[expert] > weights[rank - 1]; rank--) {
            weights[rank] = weights[rank - 1];
            chosen[rank] = chosen[rank - 1];
        }
        weights[rank] = scores[expert];
        chosen[rank] = expert;
    }
    float sum = 0;
    for (int rank = 0; rank < c->top_k; rank++)
        sum += weights[rank];
    for (int rank = 0; c->renormalise && rank < c->top_k; rank++)
        weights[rank] /= sum < 0x1p-14F ? 0x1p-14F : sum;
}

static void quantise(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_layer *l = moe_current_layer(e);
    unsigned kinds = moe_kind_bit(l->expert_gate->type) | moe_kind_bit(l->expert_up->type);
    moe_quantise_row(e, e->ffn_inputs.rows[MOE_INPUT_F32][row], e->model->config.width, kinds, &e->ffn_inputs, row);
}

static void lend(void *pool, int seat)
{
    moe_pool_lend(pool, seat);
}

/* In rank order, whoever finished first; then the shared expert. The row's input is spent, and holds the sum. */
static void combine(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_config *c = &e->model->config;
    float *sum = memset(e->ffn_inputs.rows[MOE_INPUT_F32][row], 0, c->width * sizeof *sum);
    for (int rank = 0; rank < c->top_k; rank++)
        e->kernels.vector.add_scaled(sum, e->chosen_weights[row * c->top_k + rank], moe_pool_output(e->pool, row, rank),
                                     c->width);
    if (moe_current_layer(e)->dense.gate)
        e->kernels.vector.add_scaled(sum, 1, moe_row_of(e->branch, row), c->width);
    e->kernels.vector.add_scaled(moe_row_of(e->x, e->live[row]), (float)c->residual_scale, sum, c->width);
}

static void count_work(moe_engine *e, const moe_tensor *t, int n_buckets, moe_phase phase)
{
    e->profile->bytes[phase] += t->bytes / t->dims[2] * n_buckets;
    e->profile->macs[phase] += (uint64_t)t->dims[0] * t->dims[1] * e->n_live * e->model->config.top_k;
}

static moe_status await_workers(moe_engine *e, int n_buckets, moe_error *err)
{
    const moe_layer *l = moe_current_layer(e);
    uint64_t step_ns[MOE_STEP_PHASES] = {0};
    moe_team_run(e->team, lend, e->pool);
    MOE_TRY(moe_pool_finish(e->pool, step_ns, e->profile->worker_ns, err));
    for (int phase = 0; phase < MOE_STEP_PHASES; phase++) {
        e->profile->ns[MOE_PHASE_GATE_UP + phase] += step_ns[phase];
        e->lap_ns += step_ns[phase];
    }
    moe_lap(e, MOE_PHASE_HAND_OFF);
    count_work(e, l->expert_gate, n_buckets, MOE_PHASE_GATE_UP);
    count_work(e, l->expert_up, n_buckets, MOE_PHASE_GATE_UP);
    count_work(e, l->expert_down, n_buckets, MOE_PHASE_DOWN);
    return MOE_OK;
}

moe_status moe_routed_experts(moe_engine *e, moe_error *err)
{
    moe_product routing = moe_product_of(moe_current_layer(e)->router, &e->ffn_inputs, e->n_live, e->scores);
    moe_project(e, &routing, 1, MOE_PHASE_ROUTER);
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, choose, e);
    moe_lap(e, MOE_PHASE_ROUTER);
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, quantise, e);
    moe_lap(e, MOE_PHASE_QUANTISE);
    int n_buckets = moe_pool_submit(e->pool, e->layer, e->chosen, e->n_live);
    moe_lap(e, MOE_PHASE_BUCKET);
    MOE_TRY(await_workers(e, n_buckets, err));
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, combine, e);
    moe_lap(e, MOE_PHASE_COMBINE);
    return MOE_OK;
}
