/*
 * Gated DeltaNet. A sequence's rows are stepped in order, so threads share out sequences, heads and panels.
 *
 * A layer's state is the convolution's history of each query, key and value head, then each value head's panels.
 */
#include "coordinator/forward/state.h"
#include "kernels/mathf.h"

#include <math.h>

static int convolved_heads(const moe_delta_config *d)
{
    return 2 * d->key_heads + d->value_heads;
}

static size_t history_floats(const moe_delta_config *d, int heads)
{
    return (size_t)heads * (d->taps - 1) * d->head;
}

size_t moe_delta_state_bytes(const moe_delta_config *d)
{
    return (history_floats(d, convolved_heads(d)) + (size_t)d->value_heads * d->head * d->head) * sizeof(float);
}

static float *state_of(const moe_runtime *e, const moe_row_run *run)
{
    return (float *)moe_sequence_state(e->rows[run->first].sequence) + e->offsets[e->layer] / sizeof(float);
}

/* Returns the number of sequences. */
static int find_runs(const moe_runtime *e)
{
    int sequences = 0;
    moe_row_run *run = e->runs;
    for (int row = 0; row < e->n_rows; row += run++->count) {
        const moe_sequence *s = e->rows[row].sequence;
        *run = (moe_row_run){row, 1, NULL};
        while (row + run->count < e->n_rows && e->rows[row + run->count].sequence == s)
            run->count++;
        moe_row_run *earlier = run;
        while (earlier > e->runs && e->rows[earlier[-1].first].sequence != s)
            earlier--;
        if (earlier > e->runs)
            earlier[-1].next = run;
        else
            e->first_runs[sequences++] = run;
    }
    return sequences;
}

static double softplus(double x)
{
    return x < 20 ? moe_log(1 + moe_exp(x)) : x;
}

static void make_gates(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_delta_weights *w = &moe_current_layer(e)->delta;
    int heads = e->model->config.delta.value_heads;
    float *strengths = moe_row_of(e->strengths, row), *decays = moe_row_of(e->decays, row);
    e->kernels.vector.activate(MOE_SIGMOID_GATE, strengths, NULL, heads, strengths);
    for (int h = 0; h < heads; h++)
        decays[h] = (float)moe_exp(w->decay_rate[h] * softplus(decays[h] + w->decay_bias[h]));
}

/* Keys get a length of 1, and queries the 1 / sqrt(head) of the output too. An RMS of 1 is a length of sqrt(head). */
static void convolve_head(void *engine, int task, int core)
{
    (void)core;
    enum { ROWS_AHEAD = 4 };
    const moe_runtime *e = engine;
    const moe_config *c = &e->model->config;
    const moe_delta_config *d = &c->delta;
    int h = task % convolved_heads(d), part = h < 2 * d->key_heads ? h / d->key_heads : 2;
    moe_buffer rows = (moe_buffer[]){e->queries, e->keys, e->values}[part];
    const float *taps = moe_current_layer(e)->delta.taps + (size_t)h * d->taps * d->head;
    float scale = part == 0 ? 1 / (float)d->head : 1 / sqrtf((float)d->head);
    for (const moe_row_run *run = e->first_runs[task / convolved_heads(d)]; run; run = run->next) {
        float *history = state_of(e, run) + history_floats(d, h);
        for (int row = run->first; row < run->first + run->count; row++) {
            float *x = moe_row_of(rows, row) + (h - part * d->key_heads) * d->head;
            for (int i = 0; row + ROWS_AHEAD < e->n_rows && i < d->head; i += 16)
                __builtin_prefetch(x + ROWS_AHEAD * rows.stride + i);
            e->kernels.delta.convolve(x, d->head, taps, d->taps, history);
            if (part == 2)
                continue;
            e->kernels.vector.rms_norm(x, NULL, (float)(c->epsilon / d->head), d->head, x);
            e->kernels.vector.scale(scale, x, d->head, x);
        }
    }
}

static int all_panels(const moe_delta_config *d)
{
    return d->value_heads * d->head / MOE_DELTA_COLUMNS;
}

static void recur_panel(void *engine, int task, int core)
{
    const moe_runtime *e = engine;
    const moe_delta_config *d = &e->model->config.delta;
    int home = e->affinity.n_nodes == 1 ? 0 : -1; /* the state is not placed */
    moe_count_read(e->profile, &e->affinity, core, MOE_READ_KV, home, sizeof(float) * MOE_DELTA_COLUMNS * d->head);
    int column = task % all_panels(d) * MOE_DELTA_COLUMNS, h = column / d->head;
    int key_at = (d->tiled ? h % d->key_heads : h / (d->value_heads / d->key_heads)) * d->head;
    for (const moe_row_run *run = e->first_runs[task / all_panels(d)]; run; run = run->next)
        e->kernels.delta.recur(&(moe_recur){
            .state = state_of(e, run) + history_floats(d, convolved_heads(d)) + (size_t)column * d->head,
            .head = d->head,
            .tokens = run->count,
            .queries = moe_row_of(e->queries, run->first) + key_at,
            .query_stride = e->queries.stride,
            .keys = moe_row_of(e->keys, run->first) + key_at,
            .key_stride = e->keys.stride,
            .values = moe_row_of(e->values, run->first) + column,
            .value_stride = e->values.stride,
            .strengths = moe_row_of(e->strengths, run->first) + h,
            .decays = moe_row_of(e->decays, run->first) + h,
            .gate_stride = e->decays.stride,
        });
}

static void prepare_output(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_config *c = &e->model->config;
    const moe_layer *l = moe_current_layer(e);
    int n = l->mixer_output->cols;
    float *mixed = moe_row_of(e->values, e->live[row]);
    for (float *head = mixed; head < mixed + n; head += c->delta.head)
        e->kernels.vector.rms_norm(head, l->delta.norm, (float)c->epsilon, c->delta.head, head);
    e->kernels.vector.activate(MOE_SWIGLU, moe_row_of(e->output_gates, row), mixed, n, mixed);
    moe_quantise_row(e, mixed, n, moe_kind_for(l->mixer_output), &e->inputs, row);
}

moe_status moe_mix_delta(moe_runtime *e, moe_error *err)
{
    (void)err;
    const moe_layer *l = moe_current_layer(e);
    const moe_delta_config *d = &e->model->config.delta;
    moe_product products[] = {
        moe_product_of(l->delta.strength, &e->inputs, e->n_rows, e->strengths),
        moe_product_of(l->delta.decay, &e->inputs, e->n_rows, e->decays),
        moe_product_of(l->query, &e->inputs, e->n_rows, e->queries),
        moe_product_of(l->key, &e->inputs, e->n_rows, e->keys),
        moe_product_of(l->value, &e->inputs, e->n_rows, e->values),
        moe_product_of(l->output_gate, &e->live_inputs, e->n_live, e->output_gates),
    };
    moe_project(e, products, 6, MOE_PHASE_PROJECTIONS);

    int sequences = find_runs(e), grain = 4 * e->affinity.n_cores <= d->value_heads ? d->head / MOE_DELTA_COLUMNS : 1;
    moe_team_for(e->team, e->n_rows, MOE_ROW_GRAIN, make_gates, e);
    moe_team_for(e->team, sequences * convolved_heads(d), grain, convolve_head, e);
    moe_team_for(e->team, sequences * all_panels(d), grain, recur_panel, e);
    e->profile->bytes[MOE_PHASE_RECURRENT] += sequences * moe_delta_state_bytes(d);
    e->profile->macs[MOE_PHASE_RECURRENT] += (uint64_t)3 * e->n_rows * d->value_heads * d->head * d->head;
    moe_lap(e, MOE_PHASE_RECURRENT);
    moe_for_live_rows(e, prepare_output);
    return MOE_OK;
}
