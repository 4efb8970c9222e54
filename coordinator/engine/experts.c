/* The coordinator's side of the workers' pass. */
#include "coordinator/engine/state.h"

_Static_assert(MOE_PHASE_DOWN - MOE_PHASE_GATE_UP == MOE_STEP_DOWN, "the workers' phases stand in the same order");

static void quantise(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_expert_source *m = e->model->experts[e->layer].matrices;
    unsigned kinds = moe_kind_bit(m[MOE_GATE].type) | moe_kind_bit(m[MOE_UP].type);
    moe_quantise_row(e, e->ffn_inputs.rows[MOE_INPUT_F32][row], e->model->config.width, kinds, &e->ffn_inputs, row);
}

static void lend(void *pool, int seat)
{
    moe_pool_lend(pool, seat);
}

static void count_work(moe_engine *e, int matrix, int n_buckets, moe_phase phase)
{
    const moe_expert_source *m = &e->model->experts[e->layer].matrices[matrix];
    e->profile->bytes[phase] += moe_type_row_bytes(m->type, m->cols) * m->rows * n_buckets;
    e->profile->macs[phase] += (uint64_t)m->rows * m->cols * e->n_live * e->model->config.top_k;
}

static moe_status await_workers(moe_engine *e, int n_buckets, moe_error *err)
{
    uint64_t step_ns[MOE_STEP_PHASES] = {0};
    moe_team_run(e->team, lend, e->pool);
    MOE_TRY(moe_pool_finish(e->pool, step_ns, e->profile->worker_ns, err));
    for (int phase = 0; phase < MOE_STEP_PHASES; phase++) {
        e->profile->ns[MOE_PHASE_GATE_UP + phase] += step_ns[phase];
        e->lap_ns += step_ns[phase];
    }
    moe_lap(e, MOE_PHASE_HAND_OFF);
    count_work(e, MOE_GATE, n_buckets, MOE_PHASE_GATE_UP);
    count_work(e, MOE_UP, n_buckets, MOE_PHASE_GATE_UP);
    count_work(e, MOE_DOWN, n_buckets, MOE_PHASE_DOWN);
    return MOE_OK;
}

moe_status moe_run_experts(moe_engine *e, moe_error *err)
{
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, quantise, e);
    moe_lap(e, MOE_PHASE_QUANTISE);
    int n_buckets = moe_pool_submit(e->pool, e->layer, e->chosen, e->n_live);
    moe_lap(e, MOE_PHASE_BUCKET);
    return await_workers(e, n_buckets, err);
}
