/* Ordinary attention, with heads that may share keys and values. */
#include "coordinator/forward/state.h"

#include <string.h>

static void normalise_heads(const moe_runtime *e, float *x, int heads, int head, const float *weight)
{
    for (int h = 0; h < heads; h++, x += head)
        e->kernels.vector.rms_norm(x, weight, (float)e->model->config.epsilon, head, x);
}

static void normalise_and_rotate(const moe_runtime *e, float *x, int heads, const float *norm, int row)
{
    moe_qk_norm kind = e->model->config.qk_norm;
    int head = moe_layer_shape(e)->head;
    if (kind == MOE_QK_NORM_WHOLE)
        normalise_heads(e, x, 1, heads * head, norm);
    else if (kind == MOE_QK_NORM_HEAD)
        normalise_heads(e, x, heads, head, norm);
    for (int h = 0; h < heads; h++)
        moe_rotate(e, x + h * head, row);
}

static void prepare_row(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    const moe_layer_config *s = moe_layer_shape(e);
    float *keys = moe_row_of(e->keys, row), *values = moe_row_of(e->values, row);
    if (!l->value)
        memcpy(values, keys, sizeof *keys * s->kv_heads * s->head);
    if (e->model->config.value_norm)
        normalise_heads(e, values, s->kv_heads, s->head, NULL);
    normalise_and_rotate(e, keys, s->kv_heads, l->key_norm, row);
    for (int h = 0; h < s->kv_heads; h++)
        moe_store_kv(e, row, h, keys + h * s->head, values + h * s->head);
    if (row < e->n_live)
        normalise_and_rotate(e, moe_row_of(e->queries, row), e->model->config.heads, l->query_norm, e->live[row]);
}

static void prepare_output(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    float *mixed = moe_row_of(e->queries, row);
    if (l->output_gate)
        e->kernels.vector.activate(MOE_SIGMOID_GATE, moe_row_of(e->output_gates, row), mixed, l->output_gate->rows,
                                   mixed);
    moe_quantise_row(e, mixed, l->mixer_output->cols, moe_kind_for(l->mixer_output), &e->inputs, row);
}

moe_status moe_mix_attention(moe_runtime *e, moe_error *err)
{
    const moe_layer *l = moe_current_layer(e);
    moe_product products[] = {
        moe_product_of(l->query, &e->live_inputs, e->n_live, e->queries),
        moe_product_of(l->output_gate, &e->live_inputs, e->n_live, e->output_gates),
        moe_product_of(l->key, &e->inputs, e->n_rows, e->keys),
        moe_product_of(l->value, &e->inputs, e->n_rows, e->values),
    };
    moe_project(e, products, 4, MOE_PHASE_PROJECTIONS);
    moe_team_for(e->team, e->n_rows, MOE_STORE_GRAIN, prepare_row, e);
    MOE_TRY(moe_attend_cache(e, err));
    moe_for_live_rows(e, prepare_output);
    return MOE_OK;
}
