/* Attention, with heads that may share keys and values, a sliding window, sinks, and a gate on the output. */
#include "coordinator/forward/blocks/block.h"

/* What a layer lacks is NULL. Without `value`, the keys are the values too. */
typedef struct {
    const float *norm, *query_norm, *key_norm, *sinks;
    const moe_matrix *query, *key, *value, *output_gate, *output;
} weights;

static void bind_qkv(moe_binder *b, weights *w, int head, int keys)
{
    const moe_config *c = b->config;
    int queries = c->heads * head, made = c->gated_attention ? 2 * queries : queries;
    bool fused = moe_bind_has(b, "attn_qkv.weight");
    const char *role = fused ? "attn_qkv" : "attn_q";
    int all = fused ? made + 2 * keys : made;
    moe_view view = c->gated_attention ? (moe_view){0, head, 2 * head} : (moe_view){0, queries, 0};
    w->query = moe_bind_view(b, role, c->width, all, view, queries);
    if (c->gated_attention)
        w->output_gate = moe_bind_view(b, role, c->width, all, (moe_view){head, head, 2 * head}, queries);
    if (fused) {
        w->key = moe_bind_view(b, role, c->width, all, (moe_view){made, keys, 0}, keys);
        w->value = moe_bind_view(b, role, c->width, all, (moe_view){made + keys, keys, 0}, keys);
    } else {
        w->key = moe_bind_matrix(b, "attn_k", MOE_REQUIRED, c->width, keys);
        w->value = moe_bind_matrix(b, "attn_v", c->value_norm ? MOE_OPTIONAL : MOE_REQUIRED, c->width, keys);
    }
}

/* "attn_out", and "attn_sinks" without a suffix, are Ollama's names. */
static void bind(moe_binder *b, void *out, moe_join *join)
{
    weights *w = out;
    const moe_config *c = b->config;
    int head = c->layer[b->layer].head, queries = c->heads * head, keys = c->layer[b->layer].kv_heads * head;
    w->norm = moe_bind_norm(b, "attn_norm", c->width);
    bind_qkv(b, w, head, keys);
    w->output = moe_bind_matrix(b, moe_bind_has(b, "attn_out.weight") ? "attn_out" : "attn_output", MOE_REQUIRED,
                                queries, c->width);
    if (c->qk_norm != MOE_QK_NORM_NONE) {
        w->query_norm = moe_bind_norm(b, "attn_q_norm", c->qk_norm == MOE_QK_NORM_HEAD ? head : queries);
        w->key_norm = moe_bind_norm(b, "attn_k_norm", c->qk_norm == MOE_QK_NORM_HEAD ? head : keys);
    }
    if (c->sinks)
        w->sinks = moe_bind_floats(b, moe_bind_has(b, "attn_sinks") ? "attn_sinks" : "attn_sinks.weight", MOE_REQUIRED,
                                   c->heads, 1);
    if (c->post_norms)
        join->norm = moe_bind_norm(b, "post_attention_norm", c->width);
}

static moe_cache_need need(const moe_config *c, const moe_layer_config *layer, moe_kv_type type)
{
    (void)c;
    size_t head_bytes = moe_chunk_bytes((moe_kv_shape){type, layer->head, 0});
    return (moe_cache_need){.page_bytes = layer->kv_heads * head_bytes, .window = layer->window};
}

static moe_buffer norm_and_rotate(moe_pass *p, moe_buffer x, int heads, const float *norm)
{
    if (norm)
        moe_norm_in_place(p, p->config->qk_norm == MOE_QK_NORM_WHOLE ? x : moe_heads(x, heads), norm);
    moe_rotate(p, moe_heads(x, heads));
    return moe_heads(x, heads);
}

static moe_buffer run(moe_pass *p, const void *bound, moe_buffer x)
{
    const weights *w = bound;
    const moe_config *c = p->config;
    const moe_layer_config *l = moe_layer_of(p);
    moe_kv kv = {p->place, {p->kv_type, l->head, 0}, l->kv_heads, l->window, (float)c->attention_scale, w->sinks};

    moe_buffer normed = moe_norm(p, x, w->norm), needed = moe_needed_by(p, p->block, normed);
    moe_buffer queries = moe_project(p, w->query, needed);
    moe_buffer gates = moe_project(p, w->output_gate, needed);
    moe_buffer keys = moe_project(p, w->key, normed);
    moe_buffer values =
        w->value ? moe_project(p, w->value, normed) : moe_copy_into(p, moe_new(p, keys, 1, keys.width), keys);

    values = moe_heads(values, l->kv_heads);
    if (c->value_norm)
        moe_norm_in_place(p, values, NULL);
    moe_store_in_cache(p, &kv, norm_and_rotate(p, keys, l->kv_heads, w->key_norm), values);
    moe_buffer gathered = moe_flat(moe_attend_to_cache(p, &kv, norm_and_rotate(p, queries, c->heads, w->query_norm)));
    if (w->output_gate)
        moe_gate(p, gathered, MOE_SIGMOID_GATE, gates);
    return moe_project(p, w->output, gathered);
}

const moe_block_type moe_block_attention = {"attention", sizeof(weights), bind, need, run};
