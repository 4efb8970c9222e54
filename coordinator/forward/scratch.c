/* What a model needs besides its weights: the buffers of a pass, and the memory of a sequence. */
#include "base/numbers.h"
#include "coordinator/forward/state.h"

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

static int rows_of(const moe_matrix *m)
{
    return m ? m->rows : 0;
}

/* Floats in a row of each buffer, for the layer that needs most. */
typedef struct {
    int queries, keys, values, output_gates, unabsorbed, dense, inputs;
} widths;

static widths widest(const moe_model *m)
{
    const moe_config *c = &m->config;
    widths w = {.inputs = c->width};
    for (int i = 0; i < c->layers; i++) {
        const moe_layer *l = &m->layers[i];
        bool latent = c->layer[i].mixer == MOE_MIXER_LATENT;
        w.queries = moe_max(w.queries, latent ? moe_max(c->heads * c->layer[i].head, l->query->cols) : l->query->rows);
        w.keys = moe_max(w.keys, l->key->rows);
        w.values = moe_max(w.values, latent ? 0 : moe_max(l->key->rows, rows_of(l->value)));
        w.output_gates = moe_max(w.output_gates, rows_of(l->output_gate));
        w.unabsorbed = moe_max(w.unabsorbed, latent ? moe_max(l->query->rows, l->mixer_output->cols) : 0);
        w.dense = moe_max(w.dense, rows_of(l->dense.gate));
        w.inputs = moe_max(moe_max(w.inputs, w.dense), moe_max(l->query->cols, l->mixer_output->cols));
    }
    return w;
}

/* What a layer takes of each page, or if it is recurrent of a sequence's state. */
static size_t layer_bytes(const moe_config *c, int layer, moe_kv_type type, bool recurrent)
{
    if ((c->layer[layer].mixer == MOE_MIXER_DELTA) != recurrent)
        return 0;
    return recurrent ? moe_delta_state_bytes(&c->delta)
                     : moe_chunk_bytes(moe_kv_shape_of(c, layer, type)) * c->layer[layer].kv_heads;
}

static size_t bytes_before(const moe_config *c, int layer, moe_kv_type type, bool recurrent)
{
    size_t bytes = 0;
    for (int i = 0; i < layer; i++)
        bytes += layer_bytes(c, i, type, recurrent);
    return bytes;
}

static void carve_lists(moe_runtime *e, carver *c)
{
    const moe_config *m = &e->model->config;
    size_t batch = e->settings.batch;
    e->offsets = carve(c, m->layers * sizeof *e->offsets);
    for (int i = 0; e->offsets && i < m->layers; i++)
        e->offsets[i] = bytes_before(m, i, e->settings.kv_type, m->layer[i].mixer == MOE_MIXER_DELTA);
    e->live = carve(c, batch * sizeof *e->live);
    e->fault_places = carve(c, batch * sizeof *e->fault_places);
    e->blocks = carve(c, batch * sizeof *e->blocks);
    e->runs = carve(c, batch * sizeof *e->runs);
    e->first_runs = carve(c, batch * sizeof(moe_row_run *));
    e->chosen = carve(c, sizeof *e->chosen * batch * m->top_k);
    e->chosen_weights = carve(c, sizeof *e->chosen_weights * batch * m->top_k);
    e->guesses = carve(c, sizeof *e->guesses * batch * m->top_k);
    e->guess_weights = carve(c, sizeof *e->guess_weights * batch * m->top_k);
    e->prefetches = carve(c, sizeof *e->prefetches * m->experts);
}

/* Each node's part is on pages of its own. */
static void carve_work_lists(moe_runtime *e, carver *c, int widest_input)
{
    size_t batch = e->settings.batch, nodes = e->affinity.n_nodes;
    size_t row_bytes =
        moe_input_bytes(MOE_INPUT_F32, e->model->config.width) + moe_input_bytes(MOE_INPUT_Q32, widest_input);
    e->copy_bytes = nodes > 1 ? batch * (row_bytes + 256) : 0;
    e->work_lists = carve(c, nodes * sizeof *e->work_lists);
    for (size_t d = 0; d < nodes; d++) {
        size_t start = c->used = moe_round_up(c->used, MOE_PAGE_BYTES);
        moe_work_item *items = carve(c, sizeof *items * MOE_MAX_FUSED * (batch / MOE_PASS_INPUTS + 1));
        const void **rows = carve(c, sizeof *rows * MOE_MAX_FUSED * batch);
        uint8_t *copies = carve(c, e->copy_bytes);
        c->used = moe_round_up(c->used, MOE_PAGE_BYTES);
        if (c->base)
            e->work_lists[d] = (moe_work_list){.items = items, .copies = copies, .copied_rows = rows};
        if (c->base && nodes > 1)
            moe_bind(&(moe_mapping){c->base + start, c->used - start}, e->affinity.nodes[d].bind_to);
    }
}

static void carve_inputs(moe_runtime *e, carver *c, int width)
{
    const moe_config *m = &e->model->config;
    int batch = e->settings.batch;
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        e->inputs.rows[kind] = carve(c, batch * sizeof(void *));
        e->selection.rows[kind] = carve(c, batch * sizeof(void *));
        e->ffn_inputs.rows[kind] = m->experts ? carve(c, batch * sizeof(void *)) : e->inputs.rows[kind];
    }
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++) {
        size_t stride = moe_input_bytes(kind, width) + 64;
        point_rows(e->inputs.rows[kind], batch, carve(c, batch * stride), stride);
        if (e->pool && c->base) {
            uint8_t *first = moe_pool_inputs(e->pool, kind, &stride);
            point_rows(e->ffn_inputs.rows[kind], batch, first, stride);
        }
    }
    size_t head_rows = m->latent.rank ? (size_t)m->heads * batch : 0; /* no quantised kind is larger than Q32 */
    size_t head_bytes = moe_input_bytes(MOE_INPUT_Q32, moe_max(m->latent.rank, m->latent.plain));
    e->head_inputs = carve(c, head_rows * sizeof *e->head_inputs);
    e->head_codes = carve_buffer(c, head_rows, head_bytes / sizeof(float));
}

size_t moe_lay_out_scratch(moe_runtime *e)
{
    const moe_config *m = &e->model->config;
    carver c = {e->scratch.data, 0};
    int batch = e->settings.batch;
    widths w = widest(e->model);
    carve_lists(e, &c);
    carve_work_lists(e, &c, w.inputs);
    e->attention_scratch = carve_buffer(&c, e->affinity.n_cores, moe_attention_scratch_floats(m));
    e->x = carve_buffer(&c, batch, m->width);
    for (int i = 0; i < MOE_MAX_ROPES; i++)
        e->angles[i] = carve_buffer(&c, batch, m->ropes[i].dims);
    e->keys = carve_buffer(&c, batch, w.keys);
    e->values = carve_buffer(&c, batch, w.values);
    e->queries = carve_buffer(&c, batch, w.queries);
    e->output_gates = carve_buffer(&c, batch, w.output_gates);
    e->strengths = carve_buffer(&c, batch, m->delta.value_heads);
    e->decays = carve_buffer(&c, batch, m->delta.value_heads);
    e->unabsorbed = carve_buffer(&c, batch, w.unabsorbed);
    e->branch = carve_buffer(&c, batch, m->width);
    e->gate = carve_buffer(&c, batch, w.dense);
    e->up = carve_buffer(&c, batch, w.dense);
    e->scores = carve_buffer(&c, batch, m->experts + 1);
    carve_inputs(e, &c, w.inputs);
    return c.used;
}

size_t moe_page_bytes(const moe_model *m, moe_kv_type type)
{
    size_t bytes = bytes_before(&m->config, m->config.layers, type, false);
    return bytes ? bytes : 64; /* pages count positions even if every layer is recurrent */
}

size_t moe_state_bytes(const moe_model *m)
{
    return bytes_before(&m->config, m->config.layers, MOE_KV_F16, true);
}
