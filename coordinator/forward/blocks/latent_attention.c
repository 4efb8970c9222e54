/*
 * Multi-head latent attention in its absorbed form. All heads read one cached vector: a latent, then a rotated key.
 * Each head's query is first carried into the latent's space, and what it gathers there is expanded to a value.
 */
#include "coordinator/forward/state.h"

#include <string.h>

static void prepare_query(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    float *low = moe_row_of(e->queries, row);
    e->kernels.vector.rms_norm(low, l->latent.query_norm, (float)e->model->config.epsilon, l->query->cols, low);
    moe_quantise_row(e, low, l->query->cols, moe_kind_for(l->query), &e->inputs, row);
}

static void set_head_input(const moe_runtime *e, const moe_matrix *m, int row, int head, const float *x)
{
    int at = head * e->settings.batch + row;
    moe_input_kind kind = moe_input_kind_of(m->type);
    e->head_inputs[at] = kind == MOE_INPUT_F32 ? x : moe_row_of(e->head_codes, at);
    if (kind != MOE_INPUT_F32)
        e->kernels.vector.quantise(kind, x, m->cols, moe_row_of(e->head_codes, at));
}

static void project_heads(moe_runtime *e, const moe_matrix *m, moe_buffer out, size_t head_floats)
{
    int head_rows = m->rows / e->model->config.heads;
    moe_product product = {m,          e->head_inputs, e->n_live,         out.data,
                           out.stride, head_rows,      e->settings.batch, head_floats};
    moe_project(e, &product, 1, MOE_PHASE_PROJECTIONS);
}

static void prepare_row(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_config *c = &e->model->config;
    const moe_latent_weights *w = &moe_current_layer(e)->latent;
    int rank = c->latent.rank, plain = c->latent.plain, rotated = c->ropes[0].dims;
    float *key = moe_row_of(e->keys, row);
    e->kernels.vector.rms_norm(key, w->norm, (float)c->epsilon, rank, key);
    moe_rotate(e, key + rank, row);
    moe_store_kv(e, row, 0, key, NULL);
    for (int h = 0; row < e->n_live && h < c->heads; h++) {
        const float *query = moe_row_of(e->unabsorbed, row) + h * (plain + rotated);
        float *tail = moe_row_of(e->queries, row) + h * (rank + rotated) + rank;
        set_head_input(e, w->absorb, row, h, query);
        moe_rotate(e, memcpy(tail, query + plain, rotated * sizeof *tail), e->live[row]);
    }
}

static void prepare_expansion(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    for (int h = 0; h < e->model->config.heads; h++)
        set_head_input(e, moe_current_layer(e)->latent.expand, row, h,
                       moe_row_of(e->queries, row) + h * moe_layer_shape(e)->head);
}

static void prepare_output(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_matrix *m = moe_current_layer(e)->mixer_output;
    moe_quantise_row(e, moe_row_of(e->unabsorbed, row), m->cols, moe_kind_for(m), &e->inputs, row);
}

moe_status moe_mix_latent(moe_runtime *e, moe_error *err)
{
    const moe_layer *l = moe_current_layer(e);
    const moe_latent_weights *w = &l->latent;
    moe_product products[] = {
        w->query_down ? moe_product_of(w->query_down, &e->live_inputs, e->n_live, e->queries)
                      : moe_product_of(l->query, &e->live_inputs, e->n_live, e->unabsorbed),
        moe_product_of(l->key, &e->inputs, e->n_rows, e->keys),
    };
    moe_project(e, products, 2, MOE_PHASE_PROJECTIONS);
    if (w->query_down) {
        moe_for_live_rows(e, prepare_query);
        moe_project_live(e, l->query, e->unabsorbed);
    }
    moe_team_for(e->team, e->n_rows, MOE_ROW_GRAIN, prepare_row, e);
    project_heads(e, w->absorb, e->queries, moe_layer_shape(e)->head);
    MOE_TRY(moe_attend_cache(e, err));
    moe_for_live_rows(e, prepare_expansion);
    project_heads(e, w->expand, e->unabsorbed, e->model->config.latent.value);
    moe_for_live_rows(e, prepare_output);
    return MOE_OK;
}
