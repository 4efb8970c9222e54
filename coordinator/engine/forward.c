/* The forward pass. state.h has the shapes of the buffers. */
#include "coordinator/engine/state.h"
#include "kernels/half.h"
#include "kernels/pack.h"

unsigned moe_kind_bit(moe_type type)
{
    return 1U << moe_input_kind_of(type);
}

void moe_quantise_row(const moe_engine *e, const float *values, int n, unsigned kinds, const moe_inputs *inputs,
                      int row)
{
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++)
        if (kinds >> kind & 1 && inputs->rows[kind][row] != values)
            e->kernels.vector.quantise(kind, values, n, inputs->rows[kind][row]);
}

moe_product moe_product_of(const moe_matrix *m, const moe_inputs *inputs, int n_rows, moe_buffer out)
{
    return (moe_product){m, (const void *const *)inputs->rows[moe_input_kind_of(m->type)], n_rows, out.data,
                         out.stride};
}

void moe_project(moe_engine *e, const moe_product *products, int n_products, moe_phase phase)
{
    moe_lap(e, MOE_PHASE_NORMS);
    moe_multiply(e, products, n_products);
    for (const moe_product *p = products; p < products + n_products; p++) {
        e->profile->bytes[phase] += p->n_inputs ? p->matrix->bytes : 0;
        e->profile->macs[phase] += (uint64_t)p->n_inputs * p->matrix->rows * p->matrix->cols;
    }
    moe_lap(e, phase);
}

static void project(moe_engine *e, const moe_matrix *m, moe_buffer out)
{
    moe_product product = moe_product_of(m, &e->inputs, e->n_live, out);
    moe_project(e, &product, 1, MOE_PHASE_PROJECTIONS);
}

static void for_live_rows(moe_engine *e, void (*task)(void *, int, int))
{
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, task, e);
}

/* Normalises a row of the residual stream into input `row`, and quantises it. `room` holds the floats between. */
static void normalise(const moe_engine *e, const float *x, const float *weight, float *room, unsigned kinds,
                      const moe_inputs *inputs, int row)
{
    const moe_config *c = &e->model->config;
    room = kinds >> MOE_INPUT_F32 & 1 ? inputs->rows[MOE_INPUT_F32][row] : room;
    e->kernels.vector.rms_norm(x, weight, (float)c->epsilon, c->width, room);
    moe_quantise_row(e, room, c->width, kinds, inputs, row);
}

static void add_branch(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_config *c = &e->model->config;
    e->kernels.vector.add_scaled(moe_row_of(e->x, e->live[row]), (float)c->residual_scale, moe_row_of(e->branch, row),
                                 c->width);
}

/* `branch` holds the row of token_embd as the file stores it. */
static void embed(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_model *m = e->model;
    float *x = moe_row_of(e->x, row), *angles = moe_row_of(e->angles, row), scale = (float)m->config.embedding_scale;
    moe_dequantise(m->embedding->type, moe_row_of(e->branch, row), m->config.width, x);
    for (int i = 0; scale != 1 && i < m->config.width; i++)
        x[i] *= scale;
    moe_rope_angles(&m->rope, e->rows[row].position, angles, angles + m->rope.pairs);
}

static void prepare_attention(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_layer *l = moe_current_layer(e);
    unsigned kinds = moe_kind_bit(l->query->type) | moe_kind_bit(l->key->type) | moe_kind_bit(l->value->type);
    normalise(e, moe_row_of(e->x, row), l->attention_norm, moe_row_of(e->branch, row), kinds, &e->inputs, row);
}

static void prepare_attention_output(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_matrix *m = moe_current_layer(e)->attention_output;
    moe_quantise_row(e, moe_row_of(e->queries, row), m->cols, moe_kind_bit(m->type), &e->inputs, row);
}

static void prepare_ffn(void *engine, int row, int seat)
{
    const moe_engine *e = engine;
    const moe_layer *l = moe_current_layer(e);
    unsigned kinds = l->router ? moe_kind_bit(MOE_F32) | moe_kind_bit(l->router->type) : 0;
    if (l->dense.gate)
        kinds |= moe_kind_bit(l->dense.gate->type) | moe_kind_bit(l->dense.up->type);
    add_branch(engine, row, seat);
    normalise(e, moe_row_of(e->x, e->live[row]), l->ffn_norm, moe_row_of(e->branch, row), kinds, &e->ffn_inputs, row);
}

static void prepare_down(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_matrix *down = moe_current_layer(e)->dense.down;
    float *hidden = moe_row_of(e->gate, row);
    e->kernels.vector.activate(MOE_SWIGLU, hidden, moe_row_of(e->up, row), down->cols, hidden);
    moe_quantise_row(e, hidden, down->cols, moe_kind_bit(down->type), &e->inputs, row);
}

static void prepare_logits(void *engine, int row, int seat)
{
    (void)seat;
    const moe_engine *e = engine;
    const moe_model *m = e->model;
    normalise(e, moe_row_of(e->x, e->live[row]), m->output_norm, moe_row_of(e->branch, row),
              moe_kind_bit(m->output->type), &e->inputs, row);
}

/* The last layer needs every row's keys and values, but all else only for the rows that want logits. */
static void project_qkv(moe_engine *e)
{
    const moe_layer *l = moe_current_layer(e);
    moe_product qkv[] = {
        moe_product_of(l->query, &e->inputs, e->n_rows, e->queries),
        moe_product_of(l->key, &e->inputs, e->n_rows, e->keys),
        moe_product_of(l->value, &e->inputs, e->n_rows, e->values),
    };
    if (e->layer == e->model->config.layers - 1) {
        e->n_live = 0;
        for (int row = 0; row < e->n_rows; row++) {
            e->live[e->n_live] = row;
            e->live_inputs[e->n_live] = qkv[0].inputs[row];
            e->n_live += e->rows[row].wants_logits;
        }
        qkv[0].inputs = e->live_inputs;
        qkv[0].n_inputs = e->n_live;
    }
    moe_project(e, qkv, 3, MOE_PHASE_PROJECTIONS);
}

static void dense_ffn(moe_engine *e, const moe_ffn *ffn)
{
    moe_product gate_up[] = {
        moe_product_of(ffn->gate, &e->ffn_inputs, e->n_live, e->gate),
        moe_product_of(ffn->up, &e->ffn_inputs, e->n_live, e->up),
    };
    moe_project(e, gate_up, 2, MOE_PHASE_PROJECTIONS);
    for_live_rows(e, prepare_down);
    project(e, ffn->down, e->branch);
}

static moe_status run_layer(moe_engine *e, moe_error *err)
{
    const moe_layer *l = moe_current_layer(e);
    for_live_rows(e, prepare_attention);
    project_qkv(e);
    MOE_TRY(moe_attention(e, err));
    if (!e->n_live)
        return MOE_OK;
    for_live_rows(e, prepare_attention_output);
    project(e, l->attention_output, e->branch);

    for_live_rows(e, prepare_ffn);
    if (l->dense.gate)
        dense_ffn(e, &l->dense);
    if (l->router)
        return moe_routed_experts(e, err);
    for_live_rows(e, add_branch);
    return MOE_OK;
}

/* Takes a row into the pass. Its embedding is read from the file, so the table itself needs no memory. */
static moe_status admit(moe_engine *e, int row, moe_error *err)
{
    const moe_row *r = &e->rows[row];
    if (r->token < 0 || r->token >= e->model->vocab)
        return moe_fail(err, MOE_EINPUT, "token %d is outside the model's vocabulary of %d", r->token, e->model->vocab);
    if (r->position != moe_sequence_length(r->sequence))
        return moe_fail(err, MOE_EINPUT, "position %d does not continue a sequence of %d tokens", r->position,
                        moe_sequence_length(r->sequence));
    MOE_TRY(moe_model_read_rows(e->model, e->model->embedding, r->token, 1, moe_row_of(e->branch, row), err));
    e->live[row] = row;
    return moe_sequence_extend(r->sequence, err);
}

static moe_status run_pass(moe_engine *e, int n_rows, moe_error *err)
{
    for (e->n_rows = 0; e->n_rows < n_rows; e->n_rows++)
        MOE_TRY(admit(e, e->n_rows, err));
    e->n_live = n_rows;
    for_live_rows(e, embed);
    for (e->layer = 0; e->layer < e->model->config.layers; e->layer++)
        MOE_TRY(run_layer(e, err));
    for_live_rows(e, prepare_logits);
    moe_lap(e, MOE_PHASE_NORMS);
    return MOE_OK;
}

moe_status moe_engine_forward(moe_engine *e, const moe_row *rows, int n_rows, moe_error *err)
{
    if (n_rows < 1 || n_rows > e->settings.batch)
        return moe_fail(err, MOE_EINPUT, "a batch must have from 1 to %d rows, not %d", e->settings.batch, n_rows);
    uint64_t start = e->lap_ns = moe_now_ns();
    e->rows = rows;
    moe_status st = run_pass(e, n_rows, err);
    if (st != MOE_OK) {
        e->n_live = 0;
        for (int row = 0; row < e->n_rows; row++)
            moe_sequence_truncate(rows[row].sequence, rows[row].position);
    }
    e->profile->tokens += n_rows;
    e->profile->total_ns += e->lap_ns - start;
    return st;
}

/* Divides, and says whether all results are finite. Blocks of a fixed length let the compiler use vectors. */
static bool finish_logits(float *logits, size_t n, float divisor)
{
    enum { BLOCK = 16 };
    uint32_t overflow = 0;
    size_t i = 0;
    for (; i + BLOCK <= n; i += BLOCK) {
        for (size_t j = 0; j < BLOCK; j++) {
            logits[i + j] /= divisor;
            overflow |= (moe_float_bits(logits[i + j]) & 0x7f800000) + 0x800000;
        }
    }
    for (; i < n; i++) {
        logits[i] /= divisor;
        overflow |= (moe_float_bits(logits[i]) & 0x7f800000) + 0x800000;
    }
    return !(overflow >> 31);
}

moe_status moe_engine_logits(moe_engine *e, int first, int count, float *out, moe_error *err)
{
    const moe_model *m = e->model;
    if (first < 0 || count < 1 || count > e->n_live - first)
        return moe_fail(err, MOE_EINPUT, "the last pass has logits for %d rows, not for %d from row %d", e->n_live,
                        count, first);
    uint64_t start = e->lap_ns = moe_now_ns();
    moe_product product = moe_product_of(m->output, &e->inputs, count, (moe_buffer){out, m->vocab});
    product.inputs += first;
    moe_project(e, &product, 1, MOE_PHASE_LOGITS);
    bool finite = finish_logits(out, (size_t)count * m->vocab, (float)m->config.logit_divisor);
    moe_lap(e, MOE_PHASE_LOGITS);
    e->profile->total_ns += e->lap_ns - start;
    if (!finite)
        return moe_fail(err, MOE_EINPUT, "%s: the logits are not finite; the file's weights may be damaged",
                        m->config.gguf->path);
    return MOE_OK;
}
