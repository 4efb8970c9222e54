/* What a model needs besides its weights: the buffers of a pass, and the memory of a sequence. */
#include "coordinator/engine/state.h"

/* Hands out scratch memory in order. Without a base it only measures. */
typedef struct {
    uint8_t *base;
    size_t used;
} carver;

static void *carve(carver *c, size_t bytes)
{
    void *p = c->base ? c->base + c->used : NULL;
    c->used += moe_round_up(bytes, 64);
    return p;
}

/* A spare cache line keeps the same column of many rows out of one cache set. */
static moe_buffer carve_buffer(carver *c, size_t rows, size_t floats)
{
    size_t stride = moe_round_up(floats, 16) + 16;
    return (moe_buffer){carve(c, rows * stride * sizeof(float)), stride};
}

static void point_rows(void **rows, int n, uint8_t *first, size_t stride_bytes)
{
    for (int i = 0; rows && i < n; i++)
        rows[i] = first + i * stride_bytes;
}

static int max(int a, int b)
{
    return a > b ? a : b;
}

size_t moe_lay_out_scratch(moe_engine *e)
{
    const moe_config *m = &e->model->config;
    carver c = {e->scratch.data, 0};
    int batch = e->settings.batch, dense = 0;
    for (const moe_layer *l = e->model->layers; l < e->model->layers + m->layers; l++)
        dense = max(dense, l->dense.gate ? l->dense.gate->rows : 0);

    e->kv_shape = (moe_kv_shape){e->settings.kv_type, m->head};
    e->live = carve(&c, batch * sizeof *e->live);
    e->live_inputs = carve(&c, batch * sizeof *e->live_inputs);
    e->work_lists = carve(&c, e->seating.n_domains * sizeof *e->work_lists);
    for (int d = 0; d < e->seating.n_domains; d++) {
        moe_work_item *items = carve(&c, sizeof *items * MOE_MAX_FUSED * (batch / MOE_PASS_INPUTS + 1));
        if (items)
            e->work_lists[d].items = items;
    }
    e->blocks = carve(&c, batch * sizeof *e->blocks);
    e->chosen = carve(&c, sizeof *e->chosen * batch * m->top_k);
    e->chosen_weights = carve(&c, sizeof *e->chosen_weights * batch * m->top_k);
    e->attention_scratch = carve_buffer(&c, e->seating.n_seats, moe_attention_scratch_floats(m));
    e->x = carve_buffer(&c, batch, m->width);
    e->angles = carve_buffer(&c, batch, m->rope.dims);
    e->keys = carve_buffer(&c, batch, m->kv_heads * m->head);
    e->values = carve_buffer(&c, batch, m->kv_heads * m->head);
    e->queries = carve_buffer(&c, batch, m->heads * m->head);
    e->branch = carve_buffer(&c, batch, m->width);
    e->gate = carve_buffer(&c, batch, dense);
    e->up = carve_buffer(&c, batch, dense);
    e->scores = carve_buffer(&c, batch, m->experts);
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        e->inputs.rows[kind] = carve(&c, batch * sizeof(void *));
        e->ffn_inputs.rows[kind] = m->experts ? carve(&c, batch * sizeof(void *)) : e->inputs.rows[kind];
    }
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        size_t stride = moe_input_bytes(kind, max(max(m->width, dense), m->heads * m->head)) + 64;
        point_rows(e->inputs.rows[kind], batch, carve(&c, batch * stride), stride);
        if (e->pool) {
            uint8_t *first = moe_pool_inputs(e->pool, kind, &stride);
            point_rows(e->ffn_inputs.rows[kind], batch, first, stride);
        }
    }
    return c.used;
}

size_t moe_page_bytes(const moe_model *m, moe_kv_type type)
{
    return moe_chunk_bytes((moe_kv_shape){type, m->config.head}) * m->config.kv_heads * m->config.layers;
}

size_t moe_state_bytes(const moe_model *m)
{
    (void)m;
    return 0;
}
