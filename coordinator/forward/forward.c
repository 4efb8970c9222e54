/* The forward pass. state.h has the shapes of the buffers. */
#include "base/file.h"
#include "coordinator/forward/state.h"
#include "kernels/pack.h"

#include <string.h>

/* `branch` holds the row of token_embd as the file stores it. */
static void embed(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_model *m = e->model;
    float *x = moe_row_of(e->x, row);
    moe_dequantise(m->embedding->type, moe_row_of(e->branch, row), m->config.width, x);
    e->kernels.vector.scale((float)m->config.embedding_scale, x, m->config.width, x);
    moe_inspect(e, row, MOE_IN_MIXER, x, m->config.width);
    for (int i = 0; i < MOE_MAX_ROPES; i++) {
        float *angles = moe_row_of(e->angles[i], row);
        moe_rope_angles(&m->ropes[i], e->rows[row].position, angles, angles + m->ropes[i].pairs);
    }
}

static void prepare_mixer(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e);
    unsigned kinds = moe_kind_for(l->latent.query_down ? l->latent.query_down : l->query) | moe_kind_for(l->key) |
                     moe_kind_for(l->value) | moe_kind_for(l->output_gate) | moe_kind_for(l->delta.strength) |
                     moe_kind_for(l->delta.decay);
    moe_normalise(e, moe_row_of(e->x, row), l->mixer_norm, moe_row_of(e->branch, row), kinds, &e->inputs, row);
}

static void prepare_logits(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_model *m = e->model;
    moe_normalise(e, moe_row_of(e->x, e->live[row]), m->output_norm, moe_row_of(e->branch, row),
                  moe_kind_for(m->output), &e->inputs, row);
}

/* The last layer must remember every row, but needs all else only for the rows that want logits. */
static void narrow(moe_runtime *e)
{
    e->n_live = 0;
    for (int row = 0; row < e->n_rows; row++) {
        e->live[e->n_live] = row;
        for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++)
            e->selection.rows[kind][e->n_live] = e->inputs.rows[kind][row];
        e->n_live += e->rows[row].wants_logits;
    }
    e->live_inputs = e->selection;
}

static moe_status run_layer(moe_runtime *e, moe_error *err)
{
    static moe_status (*const mixers[])(moe_runtime *, moe_error *) = {[MOE_MIXER_ATTENTION] = moe_mix_attention,
                                                                       [MOE_MIXER_LATENT] = moe_mix_latent,
                                                                       [MOE_MIXER_DELTA] = moe_mix_delta};
    MOE_TRY(moe_budget_follow(e, err));
    moe_for_live_rows(e, prepare_mixer);
    if (e->layer == e->model->config.layers - 1)
        narrow(e);
    MOE_TRY(mixers[moe_layer_shape(e)->mixer](e, err));
    if (!e->n_live)
        return MOE_OK;
    moe_project_live(e, moe_current_layer(e)->mixer_output, e->branch);
    return moe_feed_forward(e, err);
}

/* Takes a row into the pass. Its embedding is read from the file, so the table itself needs no memory. */
static moe_status admit(moe_runtime *e, int row, moe_error *err)
{
    const moe_row *r = &e->rows[row];
    if (r->token < 0 || r->token >= e->model->vocab)
        return moe_fail(err, MOE_EINPUT, "token %d is outside the model's vocabulary of %d", r->token, e->model->vocab);
    if (r->position != moe_sequence_length(r->sequence))
        return moe_fail(err, MOE_EINPUT, "position %d does not continue a sequence of %d tokens", r->position,
                        moe_sequence_length(r->sequence));
    MOE_TRY(moe_model_read_rows(e->model, e->model->embedding, r->token, 1, moe_row_of(e->branch, row), err));
    e->live[row] = row;
    e->fault_places[row] = 0;
    return moe_sequence_extend(r->sequence, err);
}

static moe_status run_pass(moe_runtime *e, int n_rows, moe_error *err)
{
    e->layer = -1;
    e->n_rows = 0;
    MOE_TRY(moe_budget_admit(e, n_rows, err));
    for (; e->n_rows < n_rows; e->n_rows++)
        MOE_TRY(admit(e, e->n_rows, err));
    int file = e->model->embedding->file;
    MOE_TRY(moe_file_check(&e->model->files[file], e->model->config.gguf->files[file].path, err));
    e->n_live = n_rows;
    e->live_inputs = e->inputs;
    moe_for_live_rows(e, embed);
    for (e->layer = 0; e->layer < e->model->config.layers; e->layer++) {
        uint64_t start = e->lap_ns;
        MOE_TRY(run_layer(e, err));
        moe_timeline_span(&e->timeline, "layer", "layer", e->layer, start, e->lap_ns);
    }
    moe_for_live_rows(e, prepare_logits);
    moe_settle_faults(e);
    moe_lap(e, MOE_PHASE_NORMS);
    return MOE_OK;
}

static void undo_pass(moe_runtime *e)
{
    size_t spoiled_bytes = e->layer < 0 ? 0 : moe_cache_state_bytes(e->cache);
    e->n_live = 0;
    for (const moe_row *r = e->rows; r < e->rows + e->n_rows; r++) {
        if (spoiled_bytes && moe_sequence_length(r->sequence))
            memset(moe_sequence_state(r->sequence), 0, spoiled_bytes);
        moe_sequence_truncate(r->sequence, spoiled_bytes ? 0 : r->position);
    }
}

moe_status moe_runtime_forward(moe_runtime *e, const moe_row *rows, int n_rows, moe_error *err)
{
    if (n_rows < 1 || n_rows > e->settings.batch)
        return moe_fail(err, MOE_EINPUT, "a batch must have from 1 to %d rows, not %d", e->settings.batch, n_rows);
    pthread_mutex_lock(&e->budget.lock);
    uint64_t start = e->lap_ns = moe_now_ns();
    e->rows = rows;
    moe_status st = run_pass(e, n_rows, err);
    if (st != MOE_OK)
        undo_pass(e);
    e->profile->tokens += n_rows;
    e->profile->total_ns += e->lap_ns - start;
    moe_timeline_span(&e->timeline, "pass", "tokens", n_rows, start, e->lap_ns);
    moe_timeline_flush(&e->timeline);
    pthread_mutex_unlock(&e->budget.lock);
    return st;
}
