/* A layer's second half: a dense FFN, routed experts, or both. */
#include "coordinator/forward/state.h"

#include <string.h>

static void prepare_ffn(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    unsigned kinds = moe_kind_for(l->dense.gate) | moe_kind_for(l->dense.up);
    if (l->router)
        kinds |= moe_kind_bit(MOE_F32) | moe_kind_for(l->router) | moe_kind_for(l->shared_gate);
    float *branch = moe_row_of(e->branch, row), *x = moe_row_of(e->x, e->live[row]);
    moe_join(e, row, branch, l->mixer_post_norm);
    moe_inspect(e, row, MOE_IN_MIXER, x, e->model->config.width);
    moe_normalise(e, x, l->ffn_norm, branch, kinds, &e->ffn_inputs, row);
}

static void prepare_down(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_matrix *down = moe_current_layer(e)->dense.down;
    float *hidden = moe_row_of(e->gate, row);
    e->kernels.vector.activate(e->model->config.activation, hidden, moe_row_of(e->up, row), down->cols, hidden);
    moe_quantise_row(e, hidden, down->cols, moe_kind_for(down), &e->inputs, row);
}

static void dense_ffn(moe_runtime *e, const moe_ffn *ffn)
{
    moe_product gate_up[] = {
        moe_product_of(ffn->gate, &e->ffn_inputs, e->n_live, e->gate),
        moe_product_of(ffn->up, &e->ffn_inputs, e->n_live, e->up),
    };
    moe_project(e, gate_up, 2, MOE_PHASE_PROJECTIONS);
    moe_for_live_rows(e, prepare_down);
    moe_project_live(e, ffn->down, e->branch);
}

/* For a layer whose router and experts do not share the dense FFN's input. */
static void prepare_own_inputs(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    const float *x = moe_row_of(e->x, e->live[row]);
    unsigned floats = moe_kind_bit(MOE_F32);
    moe_normalise(e, x, l->router_norm, NULL, floats | moe_kind_for(l->router), &e->inputs, row);
    moe_normalise(e, x, l->experts_norm, NULL, floats, &e->ffn_inputs, row);
}

/* In rank order, whoever finished first; then the shared expert. The row's input is spent, and holds the sum. */
static float *combine(const moe_runtime *e, int row)
{
    const moe_vector_kernels *v = &e->kernels.vector;
    const moe_config *c = &e->model->config;
    const moe_layer *l = moe_current_layer(e);
    float *sum = memset(e->ffn_inputs.rows[MOE_INPUT_F32][row], 0, c->width * sizeof *sum);
    for (int rank = 0, at = row * c->top_k; rank < c->top_k; rank++, at++) {
        v->add_scaled(sum, e->chosen_weights[at], moe_pool_output(e->pool, row, rank), c->width);
        if (l->down_biases)
            v->add_scaled(sum, e->chosen_weights[at], l->down_biases + (size_t)e->chosen[at] * c->width, c->width);
    }
    float *dense = moe_row_of(e->branch, row), share = 1;
    if (l->experts_post_norm) {
        v->rms_norm(sum, l->experts_post_norm, (float)c->epsilon, c->width, sum);
        v->rms_norm(dense, l->dense_post_norm, (float)c->epsilon, c->width, dense);
    }
    if (l->shared_gate)
        v->activate(MOE_SIGMOID_GATE, moe_row_of(e->scores, row) + c->experts, NULL, 1, &share);
    if (l->dense.gate)
        v->add_scaled(sum, share, dense, c->width);
    return sum;
}

static void finish_row(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    float *x = moe_row_of(e->x, e->live[row]);
    moe_join(e, row, l->router ? combine(e, row) : moe_row_of(e->branch, row), l->ffn_post_norm);
    if (l->output_scale)
        e->kernels.vector.scale(*l->output_scale, x, e->model->config.width, x);
    moe_inspect(e, row, MOE_IN_FFN, x, e->model->config.width);
}

moe_status moe_feed_forward(moe_runtime *e, moe_error *err)
{
    const moe_layer *l = moe_current_layer(e);
    moe_for_live_rows(e, prepare_ffn);
    if (l->dense.gate)
        dense_ffn(e, &l->dense);
    if (l->router_norm)
        moe_for_live_rows(e, prepare_own_inputs);
    if (l->router) {
        moe_route(e, l->router_norm ? &e->inputs : &e->ffn_inputs);
        MOE_TRY(moe_run_experts(e, err));
    }
    moe_for_live_rows(e, finish_row);
    moe_lap(e, l->router ? MOE_PHASE_COMBINE : MOE_PHASE_NORMS);
    return MOE_OK;
}
