/* Gated DeltaNet. Its state is the convolution's history, and then a square matrix for each value head. */
#include "coordinator/forward/blocks/block.h"

#include <math.h>

typedef struct {
    const float *norm, *output_norm;
    const moe_matrix *query, *key, *value, *output_gate, *output;
    const moe_matrix *strength, *decay; /* a row for each value head; the paper's beta and alpha */
    const float *decay_bias, *decay_rate;
    const float *taps; /* [query, key and value heads][tap][dimension] */
} weights;

/* "ssm_in" has, for each key head, its query, its key, and its value heads' values and gates. "attn_qkv_gate"
 * has the rows of "attn_qkv" and then those of "attn_gate". */
static void bind_inputs(moe_binder *b, weights *w)
{
    const moe_delta_config *d = &b->config->delta;
    int width = b->config->width, head = d->head, keys = d->key_heads * head, values = d->value_heads * head;
    if (moe_bind_has(b, "ssm_in.weight")) {
        int run = values / d->key_heads, stride = 2 * (head + run), all = 2 * (keys + values);
        w->query = moe_bind_view(b, "ssm_in", width, all, (moe_view){0, head, stride}, keys);
        w->key = moe_bind_view(b, "ssm_in", width, all, (moe_view){head, head, stride}, keys);
        w->value = moe_bind_view(b, "ssm_in", width, all, (moe_view){2 * head, run, stride}, values);
        w->output_gate = moe_bind_view(b, "ssm_in", width, all, (moe_view){2 * head + run, run, stride}, values);
    } else {
        bool merged = moe_bind_has(b, "attn_qkv_gate.weight");
        const char *role = merged ? "attn_qkv_gate" : "attn_qkv";
        int qkv = 2 * keys + values, all = merged ? qkv + values : qkv;
        w->query = moe_bind_view(b, role, width, all, (moe_view){0, keys, 0}, keys);
        w->key = moe_bind_view(b, role, width, all, (moe_view){keys, keys, 0}, keys);
        w->value = moe_bind_view(b, role, width, all, (moe_view){2 * keys, values, 0}, values);
        w->output_gate = merged ? moe_bind_view(b, role, width, all, (moe_view){qkv, values, 0}, values)
                                : moe_bind_matrix(b, "attn_gate", MOE_REQUIRED, width, values);
    }
}

/* The file has each channel's taps side by side; the kernel wants each tap's channels side by side. */
static const float *bind_taps(moe_binder *b)
{
    const moe_delta_config *d = &b->config->delta;
    int channels = (2 * d->key_heads + d->value_heads) * d->head;
    const float *stored = moe_bind_floats(b, "ssm_conv1d.weight", MOE_REQUIRED, d->taps, channels);
    float *taps = moe_bind_array(b, (size_t)channels * d->taps, sizeof *taps);
    for (int i = 0; stored && taps && i < channels; i++)
        for (int tap = 0; tap < d->taps; tap++)
            taps[(i / d->head * d->taps + tap) * d->head + i % d->head] = stored[i * d->taps + tap];
    return taps;
}

/* "ssm_dt" without a suffix is Ollama's name. */
static void bind(moe_binder *b, void *out, moe_join *join)
{
    (void)join;
    const moe_delta_config *d = &b->config->delta;
    weights *w = out;
    int width = b->config->width, heads = d->value_heads, run = heads / d->key_heads;
    w->norm = moe_bind_norm(b, "attn_norm", width);
    bind_inputs(b, w);
    if (moe_bind_has(b, "ssm_ba.weight")) {
        w->strength = moe_bind_view(b, "ssm_ba", width, 2 * heads, (moe_view){0, run, 2 * run}, heads);
        w->decay = moe_bind_view(b, "ssm_ba", width, 2 * heads, (moe_view){run, run, 2 * run}, heads);
    } else if (moe_bind_has(b, "ssm_beta_alpha.weight")) {
        w->strength = moe_bind_view(b, "ssm_beta_alpha", width, 2 * heads, (moe_view){0, heads, 0}, heads);
        w->decay = moe_bind_view(b, "ssm_beta_alpha", width, 2 * heads, (moe_view){heads, heads, 0}, heads);
    } else {
        w->strength = moe_bind_matrix(b, "ssm_beta", MOE_REQUIRED, width, heads);
        w->decay = moe_bind_matrix(b, "ssm_alpha", MOE_REQUIRED, width, heads);
    }
    w->taps = bind_taps(b);
    w->decay_bias = moe_bind_floats(b, moe_bind_has(b, "ssm_dt") ? "ssm_dt" : "ssm_dt.bias", MOE_REQUIRED, heads, 1);
    w->decay_rate = moe_bind_floats(b, "ssm_a", MOE_REQUIRED, heads, 1);
    w->output_norm = moe_bind_norm(b, "ssm_norm", d->head);
    w->output = moe_bind_matrix(b, "ssm_out", MOE_REQUIRED, heads * d->head, width);
}

static size_t history_bytes(const moe_delta_config *d)
{
    return sizeof(float) * (2 * d->key_heads + d->value_heads) * (d->taps - 1) * d->head;
}

static moe_cache_need need(const moe_config *c, const moe_layer_config *layer, moe_kv_type type)
{
    (void)layer, (void)type;
    const moe_delta_config *d = &c->delta;
    return (moe_cache_need){.state_bytes = history_bytes(d) + sizeof(float) * d->value_heads * d->head * d->head};
}

/* Gives each head an RMS of `rms`. The epsilon belongs to the sum of squares, not to their mean. */
static void set_rms(moe_pass *p, moe_buffer x, float rms)
{
    moe_submit(p, (moe_op){MOE_OP_NORM, .x = x, .out = x, .norm.epsilon = (float)(p->config->epsilon / x.width)});
    moe_scale(p, x, rms);
}

static moe_buffer run(moe_pass *p, const void *bound, moe_buffer x)
{
    const weights *w = bound;
    const moe_delta_config *d = &p->config->delta;
    int key_width = w->key->rows, value_width = w->value->rows;

    moe_buffer normed = moe_norm(p, x, w->norm), needed = moe_needed_by(p, p->block, normed);
    moe_buffer qkv = moe_new(p, x, 1, 2 * key_width + value_width);
    moe_buffer queries = moe_columns(qkv, 0, key_width), keys = moe_columns(qkv, key_width, key_width);
    moe_buffer values = moe_columns(qkv, 2 * key_width, value_width);
    moe_buffer strengths = moe_project(p, w->strength, normed);
    moe_buffer decays = moe_project(p, w->decay, normed);
    moe_project_into(p, MOE_PHASE_PROJECTIONS, queries, w->query, normed);
    moe_project_into(p, MOE_PHASE_PROJECTIONS, keys, w->key, normed);
    moe_project_into(p, MOE_PHASE_PROJECTIONS, values, w->value, normed);
    moe_buffer gates = moe_project(p, w->output_gate, needed);

    moe_submit(p, (moe_op){MOE_OP_CONVOLVE, MOE_PHASE_RECURRENT, .x = moe_heads(qkv, qkv.width / d->head),
                           .convolution = {p->place, w->taps, d->taps}});
    queries = moe_heads(queries, d->key_heads);
    keys = moe_heads(keys, d->key_heads);
    set_rms(p, keys, 1 / sqrtf((float)d->head)); /* a length of 1 */
    set_rms(p, queries, 1 / (float)d->head);     /* likewise, times the output's 1 / sqrt(head) */
    moe_submit(p, (moe_op){MOE_OP_ACTIVATE, .x = strengths, .out = strengths, .activation = MOE_SIGMOID_GATE});
    moe_submit(p, (moe_op){MOE_OP_DECAY, MOE_PHASE_RECURRENT, .x = decays, .decay = {w->decay_rate, w->decay_bias}});

    moe_cache_place state = {.state_offset = p->place.state_offset + history_bytes(d)};
    moe_submit(p, (moe_op){MOE_OP_DELTA_RULE, MOE_PHASE_RECURRENT, .x = moe_heads(values, d->value_heads),
                           .delta = {state, queries, keys, strengths, decays, d->tiled}});
    moe_buffer outputs = needed.selection ? moe_select_into(p, values, values) : values;
    moe_norm_in_place(p, moe_heads(outputs, d->value_heads), w->output_norm);
    moe_gate(p, outputs, MOE_SWIGLU, gates);
    return moe_project(p, w->output, outputs);
}

const moe_block_type moe_block_delta_net = {"recurrent", sizeof(weights), bind, need, run};
