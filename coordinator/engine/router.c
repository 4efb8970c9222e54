#include "coordinator/engine/state.h"

#include <string.h>

/* Top-k by insertion. An expert passes only those that it beats, so ties go to the lower id. */
void moe_choose_experts(const moe_engine *e, int layer, float *scores, int32_t *chosen, float *weights)
{
    (void)layer;
    const moe_config *c = &e->model->config;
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

static void choose(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    int at = row * e->model->config.top_k;
    moe_choose_experts(e, e->layer, moe_row_of(e->scores, row), e->chosen + at, e->chosen_weights + at);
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

moe_status moe_routed_experts(moe_engine *e, moe_error *err)
{
    moe_product routing = moe_product_of(moe_current_layer(e)->router, &e->ffn_inputs, e->n_live, e->scores);
    moe_project(e, &routing, 1, MOE_PHASE_ROUTER);
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, choose, e);
    moe_lap(e, MOE_PHASE_ROUTER);
    MOE_TRY(moe_run_experts(e, err));
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, combine, e);
    moe_lap(e, MOE_PHASE_COMBINE);
    return MOE_OK;
}
