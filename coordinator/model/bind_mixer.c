/* The tensors of a layer's first half, in every arrangement that files have. */
#include "coordinator/model/binder.h"

static void bind_qkv(moe_binder *b, moe_layer *l, int head, int keys)
{
    const moe_config *c = b->config;
    int queries = c->heads * head, made = c->gated_attention ? 2 * queries : queries;
    bool fused = moe_bind_has(b, "attn_qkv.weight");
    const char *role = fused ? "attn_qkv" : "attn_q";
    int all = fused ? made + 2 * keys : made;
    moe_view view = c->gated_attention ? (moe_view){0, head, 2 * head} : (moe_view){0, queries, 0};
    l->query = moe_bind_view(b, role, c->width, all, view, queries);
    if (c->gated_attention)
        l->output_gate = moe_bind_view(b, role, c->width, all, (moe_view){head, head, 2 * head}, queries);
    if (fused) {
        l->key = moe_bind_view(b, role, c->width, all, (moe_view){made, keys, 0}, keys);
        l->value = moe_bind_view(b, role, c->width, all, (moe_view){made + keys, keys, 0}, keys);
    } else {
        l->key = moe_bind_matrix(b, "attn_k", MOE_REQUIRED, c->width, keys);
        l->value = moe_bind_matrix(b, "attn_v", c->value_norm ? MOE_OPTIONAL : MOE_REQUIRED, c->width, keys);
    }
}

/* "attn_out", and "attn_sinks" without a suffix, are Ollama's names. */
static void bind_attention(moe_binder *b, moe_layer *l)
{
    const moe_config *c = b->config;
    int head = c->layer[b->layer].head, queries = c->heads * head, keys = c->layer[b->layer].kv_heads * head;
    bind_qkv(b, l, head, keys);
    l->mixer_output = moe_bind_matrix(b, moe_bind_has(b, "attn_out.weight") ? "attn_out" : "attn_output", MOE_REQUIRED,
                                      queries, c->width);
    if (c->qk_norm != MOE_QK_NORM_NONE) {
        l->query_norm = moe_bind_norm(b, "attn_q_norm", c->qk_norm == MOE_QK_NORM_HEAD ? head : queries);
        l->key_norm = moe_bind_norm(b, "attn_k_norm", c->qk_norm == MOE_QK_NORM_HEAD ? head : keys);
    }
    if (c->sinks)
        l->sinks = moe_bind_floats(b, moe_bind_has(b, "attn_sinks") ? "attn_sinks" : "attn_sinks.weight", MOE_REQUIRED,
                                   c->heads, 1);
}

/* Each head has its key rows, then its value rows. Transposing breaks up blocks, so those keys are quantised anew. */
static void bind_unabsorbed(moe_binder *b, moe_latent_weights *w)
{
    const moe_latent_config *s = &b->config->latent;
    int heads = b->config->heads, both = s->plain + s->value;
    const moe_tensor *t = moe_bind_tensor(b, "attn_kv_b.weight", MOE_REQUIRED, s->rank, heads * both, 1);
    w->expand = moe_bind_rows(b, t, (moe_view){s->plain, s->value, both}, heads * s->value);
    moe_matrix *m = moe_bind_rows(b, t, (moe_view){0, s->plain, both}, heads * s->rank);
    if (!m)
        return;
    m->transposed = true;
    m->cols = s->plain;
    m->type = moe_types[t->type].block_weights > 1 && m->cols % MOE_Q8_0_WEIGHTS == 0 ? MOE_Q8_0 : MOE_F32;
    m->bytes = moe_type_row_bytes(m->type, m->cols) * m->rows;
    w->absorb = m;
}

static const moe_matrix *bind_by_head(moe_binder *b, const char *name, int cols, int rows)
{
    int all = b->config->heads * rows;
    return moe_bind_rows(b, moe_bind_tensor(b, name, MOE_REQUIRED, cols, rows, b->config->heads), (moe_view){0, all, 0},
                         all);
}

static void bind_latent(moe_binder *b, moe_layer *l)
{
    const moe_config *c = b->config;
    const moe_latent_config *s = &c->latent;
    moe_latent_weights *w = &l->latent;
    int rotated = c->ropes[0].dims, queries = c->heads * (s->plain + rotated);
    w->query_down = moe_bind_matrix(b, "attn_q_a", MOE_OPTIONAL, c->width, MOE_ANY_SIZE);
    if (w->query_down) {
        w->query_norm = moe_bind_norm(b, "attn_q_a_norm", w->query_down->rows);
        l->query = moe_bind_matrix(b, "attn_q_b", MOE_REQUIRED, w->query_down->rows, queries);
    } else {
        l->query = moe_bind_matrix(b, "attn_q", MOE_REQUIRED, c->width, queries);
    }
    l->key = moe_bind_matrix(b, "attn_kv_a_mqa", MOE_REQUIRED, c->width, s->rank + rotated);
    w->norm = moe_bind_norm(b, "attn_kv_a_norm", s->rank);
    if (moe_bind_has(b, "attn_kv_b.weight")) { /* files made for ik_llama.cpp have both forms, the same weights twice */
        moe_bind_tensor(b, "attn_k_b.weight", MOE_OPTIONAL, MOE_ANY_SIZE, MOE_ANY_SIZE, MOE_ANY_SIZE);
        moe_bind_tensor(b, "attn_v_b.weight", MOE_OPTIONAL, MOE_ANY_SIZE, MOE_ANY_SIZE, MOE_ANY_SIZE);
        bind_unabsorbed(b, w);
    } else {
        w->absorb = bind_by_head(b, "attn_k_b.weight", s->plain, s->rank);
        w->expand = bind_by_head(b, "attn_v_b.weight", s->rank, s->value);
    }
    l->mixer_output = moe_bind_matrix(b, "attn_output", MOE_REQUIRED, c->heads * s->value, c->width);
}

/* "ssm_in" has, for each key head, its query, its key, and its value heads' values and gates. */
static void bind_delta_inputs(moe_binder *b, moe_layer *l)
{
    const moe_delta_config *d = &b->config->delta;
    int width = b->config->width, head = d->head, keys = d->key_heads * head, values = d->value_heads * head;
    if (moe_bind_has(b, "ssm_in.weight")) {
        int run = values / d->key_heads, stride = 2 * (head + run), all = 2 * (keys + values);
        l->query = moe_bind_view(b, "ssm_in", width, all, (moe_view){0, head, stride}, keys);
        l->key = moe_bind_view(b, "ssm_in", width, all, (moe_view){head, head, stride}, keys);
        l->value = moe_bind_view(b, "ssm_in", width, all, (moe_view){2 * head, run, stride}, values);
        l->output_gate = moe_bind_view(b, "ssm_in", width, all, (moe_view){2 * head + run, run, stride}, values);
    } else {
        int all = 2 * keys + values;
        l->query = moe_bind_view(b, "attn_qkv", width, all, (moe_view){0, keys, 0}, keys);
        l->key = moe_bind_view(b, "attn_qkv", width, all, (moe_view){keys, keys, 0}, keys);
        l->value = moe_bind_view(b, "attn_qkv", width, all, (moe_view){2 * keys, values, 0}, values);
        l->output_gate = moe_bind_matrix(b, "attn_gate", MOE_REQUIRED, width, values);
    }
}

/* The file has each channel's taps side by side; the kernel wants each tap's channels so. */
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

static void bind_delta(moe_binder *b, moe_layer *l)
{
    const moe_delta_config *d = &b->config->delta;
    moe_delta_weights *w = &l->delta;
    int width = b->config->width, heads = d->value_heads, run = heads / d->key_heads;
    bind_delta_inputs(b, l);
    if (moe_bind_has(b, "ssm_ba.weight")) {
        w->strength = moe_bind_view(b, "ssm_ba", width, 2 * heads, (moe_view){0, run, 2 * run}, heads);
        w->decay = moe_bind_view(b, "ssm_ba", width, 2 * heads, (moe_view){run, run, 2 * run}, heads);
    } else {
        w->strength = moe_bind_matrix(b, "ssm_beta", MOE_REQUIRED, width, heads);
        w->decay = moe_bind_matrix(b, "ssm_alpha", MOE_REQUIRED, width, heads);
    }
    w->taps = bind_taps(b);
    w->decay_bias = moe_bind_floats(b, "ssm_dt.bias", MOE_REQUIRED, heads, 1);
    w->decay_rate = moe_bind_floats(b, "ssm_a", MOE_REQUIRED, heads, 1);
    w->norm = moe_bind_norm(b, "ssm_norm", d->head);
    l->mixer_output = moe_bind_matrix(b, "ssm_out", MOE_REQUIRED, heads * d->head, width);
}

void moe_bind_mixer(moe_binder *b, moe_layer *l)
{
    static void (*const bind[])(moe_binder *, moe_layer *) = {
        [MOE_MIXER_ATTENTION] = bind_attention, [MOE_MIXER_LATENT] = bind_latent, [MOE_MIXER_DELTA] = bind_delta};
    const moe_config *c = b->config;
    l->mixer_norm = moe_bind_norm(b, "attn_norm", c->width);
    bind[c->layer[b->layer].mixer](b, l);
    if (c->post_norms)
        l->mixer_post_norm = moe_bind_norm(b, "post_attention_norm", c->width);
}
