/* The keys that all architectures have. */
#include "coordinator/model/arch/architectures.h"
#include "coordinator/model/config/rope.h"
#include "coordinator/model/config/unread.h"
#include "shm/protocol.h"

#include <math.h>
#include <string.h>

#define ROW(name, function) {name, moe_arch_##function},
static const struct {
    const char *name;
    moe_status (*adjust)(moe_config *, moe_error *);
} architectures[] = {MOE_ARCHITECTURES(ROW)};

static moe_status read_attention(moe_config *c, moe_error *err)
{
    MOE_TRY(moe_key_int(c, "attention.head_count", 1, MOE_MAX_HEADS, &c->heads, err));
    int head = c->width / c->heads;
    if (moe_key_peek(c, "attention.kv_lora_rank")) /* latent attention's keys and values differ in size */
        MOE_TRY(moe_key_int(c, "attention.key_length", 2, MOE_MAX_HEAD, &head, err));
    else
        MOE_TRY(moe_keys_head(c, "attention.key_length", "attention.value_length", &head, err));
    c->attention_scale = 1 / sqrt(head);
    for (int i = 0; i < c->layers; i++) {
        moe_layer_config *l = &c->layer[i];
        *l = (moe_layer_config){{MOE_BLOCK_ATTENTION, MOE_BLOCK_EXPERTS}, .kv_heads = c->heads, .head = head};
        MOE_TRY(moe_key_of_layer(c, "attention.head_count_kv", i, 0, c->heads, &l->kv_heads, err));
        if (l->kv_heads && c->heads % l->kv_heads)
            return moe_fail(err, MOE_EINPUT, "%s: %d KV heads do not divide %d heads", c->gguf->path, l->kv_heads,
                            c->heads);
    }
    return MOE_OK;
}

static moe_status read_yarn(const moe_config *c, moe_yarn_config *y, moe_error *err)
{
    *y = (moe_yarn_config){.beta_fast = 32, .beta_slow = 1, .truncate = true, .extrapolation = 1};
    MOE_TRY(moe_key_scale(c, "rope.scaling.yarn_beta_fast", &y->beta_fast, err));
    MOE_TRY(moe_key_scale(c, "rope.scaling.yarn_beta_slow", &y->beta_slow, err));
    MOE_TRY(moe_key_bool(c, "rope.scaling.yarn_truncate", &y->truncate, err));
    MOE_TRY(moe_key_share(c, "rope.scaling.yarn_ext_factor", &y->extrapolation, err));
    return moe_key_scale(c, "rope.scaling.yarn_attn_factor", &y->attention_factor, err);
}

static moe_status read_rope(moe_config *c, moe_error *err)
{
    moe_rope_config *r = c->ropes;
    *r = (moe_rope_config){
        .dims = c->layer[0].head, .original_context = c->context, .base = 10000, .factor = 1, .magnitude = 1};
    MOE_TRY(moe_key_int(c, "rope.dimension_count", 0, r->dims, &r->dims, err));
    MOE_TRY(moe_key_int(c, "rope.scaling.original_context_length", 1, MOE_MAX_CONTEXT, &r->original_context, err));
    MOE_TRY(moe_key_scale(c, "rope.freq_base", &r->base, err));
    MOE_TRY(moe_key_scale(c, "rope.scale_linear", &r->factor, err)); /* the older name */
    MOE_TRY(moe_key_scale(c, "rope.scaling.factor", &r->factor, err));
    MOE_TRY(moe_key_scale(c, "rope.scaling.attn_factor", &r->magnitude, err));
    MOE_TRY(read_yarn(c, &r->yarn, err));
    const char *type = "linear";
    MOE_TRY(moe_key_string(c, "rope.scaling.type", &type, err));
    if (strcmp(type, "none") == 0)
        r->factor = 1;
    else if (strcmp(type, "yarn") == 0)
        moe_rope_use_yarn(r);
    else if (strcmp(type, "linear") != 0)
        return moe_fail(err, MOE_EINPUT, "%s: %s.rope.scaling.type is '%s'; moerun knows none, linear and yarn",
                        c->gguf->path, c->arch, type);
    return MOE_OK;
}

static moe_status read_common(moe_config *c, moe_error *err)
{
    MOE_TRY(moe_key_int(c, "block_count", 1, MOE_MAX_LAYERS, &c->layers, err));
    MOE_TRY(moe_key_int(c, "nextn_predict_layers", 0, c->layers - 1, &c->skipped_layers, err));
    c->layers -= c->skipped_layers;
    MOE_TRY(moe_key_int(c, "embedding_length", 1, MOE_MAX_WIDTH, &c->width, err));
    MOE_TRY(moe_key_int(c, "context_length", 1, MOE_MAX_CONTEXT, &c->context, err));
    MOE_TRY(moe_key_int(c, "expert_count", 0, MOE_MAX_EXPERTS, &c->experts, err));
    MOE_TRY(moe_key_int(c, "expert_used_count", c->experts > 0, c->experts, &c->top_k, err));
    MOE_TRY(moe_key_scale(c, "attention.layer_norm_rms_epsilon", &c->epsilon, err));
    if (c->epsilon == 0)
        return moe_fail(err, MOE_EINPUT, "%s: the key %s.attention.layer_norm_rms_epsilon is missing or zero",
                        c->gguf->path, c->arch);
    MOE_TRY(read_attention(c, err));
    return read_rope(c, err);
}

static moe_status finish(moe_config *c, moe_error *err)
{
    for (const moe_rope_config *r = c->ropes; r < c->ropes + MOE_MAX_ROPES; r++)
        if (r->dims % 2)
            return moe_fail(err, MOE_EINPUT, "%s: RoPE cannot turn an odd number of dimensions (%d)", c->gguf->path,
                            r->dims);
    for (int i = 0; i < c->layers; i++)
        if (c->layer[i].blocks[0] == MOE_BLOCK_ATTENTION && !c->layer[i].kv_heads)
            return moe_fail(err, MOE_EINPUT, "%s: %s.attention.head_count_kv is 0 for layer %d, which has attention",
                            c->gguf->path, c->arch, i);
    if (c->dense_layers >= c->layers)
        c->experts = c->top_k = 0;
    for (int i = 0; i < (c->experts ? c->dense_layers : c->layers); i++)
        for (moe_block_kind *kind = c->layer[i].blocks; kind < c->layer[i].blocks + MOE_LAYER_BLOCKS; kind++)
            *kind = *kind == MOE_BLOCK_EXPERTS ? MOE_BLOCK_DENSE_FFN : *kind;
    return moe_refuse_unread_keys(c, err);
}

moe_status moe_config_read(const moe_gguf *g, bool *key_is_read, moe_config *c, moe_error *err)
{
    *c = (moe_config){.gguf = g,
                      .key_is_read = key_is_read,
                      .embedding_scale = 1,
                      .residual_scale = 1,
                      .logit_divisor = 1,
                      .groups = 1,
                      .groups_used = 1,
                      .route_scale = 1};
    MOE_TRY(moe_gguf_string(g, "general.architecture", &c->arch, err));
    if (!c->arch)
        return moe_fail(err, MOE_EINPUT, "%s: the key general.architecture is missing, so this is not a model",
                        g->path);
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++) {
        if (strcmp(c->arch, architectures[i].name) == 0) {
            MOE_TRY(read_common(c, err));
            MOE_TRY(architectures[i].adjust(c, err));
            return finish(c, err);
        }
    }
#define LISTED(name, function) ", " name
    return moe_fail(err, MOE_EINPUT, "%s: the architecture '%.64s' is not supported; moerun runs %s", g->path, c->arch,
                    &(MOE_ARCHITECTURES(LISTED))[2]);
}
