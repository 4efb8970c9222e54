#include "coordinator/model/config.h"

#include "kernels/attention.h"
#include "shm/protocol.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MAX_LAYERS = 4096, MAX_WIDTH = 1 << 20, MAX_HEADS = 1024, MAX_CONTEXT = 1 << 30, KEY_BYTES = 128 };

#define ROW(name) {#name, moe_arch_##name},
static const struct {
    const char *name;
    moe_status (*adjust)(moe_config *, moe_error *);
} architectures[] = {MOE_ARCHITECTURES(ROW)};

static const char *full_key(const moe_config *c, const char *key, char *out)
{
    snprintf(out, KEY_BYTES, "%s.%s", c->arch, key);
    return out;
}

/* `*out` holds the default. One below `min` makes the key required. */
static moe_status read_int(const moe_config *c, const char *key, int min, int max, int *out, moe_error *err)
{
    char name[KEY_BYTES];
    int64_t value = *out;
    MOE_TRY(moe_gguf_int(c->gguf, full_key(c, key, name), &value, err));
    if (value >= min && value <= max) {
        *out = (int)value;
        return MOE_OK;
    }
    if (!moe_gguf_has(c->gguf, name))
        return moe_fail(err, MOE_EINPUT, "%s: the key %s is missing", c->gguf->path, name);
    return moe_fail(err, MOE_EINPUT, "%s: %s is %" PRId64 ", but must be from %d to %d", c->gguf->path, name, value,
                    min, max);
}

moe_status moe_config_scale(const moe_config *c, const char *key, double *out, moe_error *err)
{
    char name[KEY_BYTES];
    double value = 0;
    MOE_TRY(moe_gguf_float(c->gguf, full_key(c, key, name), &value, err));
    if (!(value >= 0 && value < 1e30))
        return moe_fail(err, MOE_EINPUT, "%s: %s is %g, but must be a positive number", c->gguf->path, name, value);
    *out = value > 0 ? value : *out;
    return MOE_OK;
}

static moe_status read_attention(moe_config *c, moe_error *err)
{
    MOE_TRY(read_int(c, "attention.head_count", 1, MAX_HEADS, &c->heads, err));
    c->kv_heads = c->heads;
    MOE_TRY(read_int(c, "attention.head_count_kv", 1, c->heads, &c->kv_heads, err));
    if (c->heads % c->kv_heads)
        return moe_fail(err, MOE_EINPUT, "%s: %d KV heads do not divide %d heads", c->gguf->path, c->kv_heads,
                        c->heads);
    c->head = c->width / c->heads;
    MOE_TRY(read_int(c, "attention.key_length", 2, MOE_MAX_HEAD, &c->head, err));
    int value_head = c->head;
    MOE_TRY(read_int(c, "attention.value_length", c->head, c->head, &value_head, err));
    c->attention_scale = 1 / sqrt(c->head);
    return MOE_OK;
}

static moe_status read_rope(moe_config *c, moe_error *err)
{
    moe_rope_config *r = &c->rope;
    *r = (moe_rope_config){
        .dims = c->head, .original_context = c->context, .base = 10000, .factor = 1, .attention_factor = 1};
    MOE_TRY(read_int(c, "rope.dimension_count", 0, c->head, &r->dims, err));
    MOE_TRY(read_int(c, "rope.scaling.original_context_length", 1, MAX_CONTEXT, &r->original_context, err));
    MOE_TRY(moe_config_scale(c, "rope.freq_base", &r->base, err));
    MOE_TRY(moe_config_scale(c, "rope.scale_linear", &r->factor, err)); /* the older name */
    MOE_TRY(moe_config_scale(c, "rope.scaling.factor", &r->factor, err));
    MOE_TRY(moe_config_scale(c, "rope.scaling.attn_factor", &r->attention_factor, err));
    char name[KEY_BYTES];
    const char *type = "linear";
    MOE_TRY(moe_gguf_string(c->gguf, full_key(c, "rope.scaling.type", name), &type, err));
    r->yarn = strcmp(type, "yarn") == 0;
    if (strcmp(type, "none") == 0)
        r->factor = 1;
    else if (!r->yarn && strcmp(type, "linear") != 0)
        return moe_fail(err, MOE_EINPUT, "%s: %s is '%s'; moerun knows none, linear and yarn", c->gguf->path, name,
                        type);
    if (r->dims % 2)
        return moe_fail(err, MOE_EINPUT, "%s: RoPE cannot turn an odd number of dimensions (%d)", c->gguf->path,
                        r->dims);
    return MOE_OK;
}

static moe_status read_common(moe_config *c, moe_error *err)
{
    MOE_TRY(read_int(c, "block_count", 1, MAX_LAYERS, &c->layers, err));
    MOE_TRY(read_int(c, "embedding_length", 1, MAX_WIDTH, &c->width, err));
    MOE_TRY(read_int(c, "context_length", 1, MAX_CONTEXT, &c->context, err));
    MOE_TRY(read_int(c, "expert_count", 0, MOE_MAX_EXPERTS, &c->experts, err));
    MOE_TRY(read_int(c, "expert_used_count", c->experts > 0, c->experts, &c->top_k, err));
    MOE_TRY(moe_config_scale(c, "attention.layer_norm_rms_epsilon", &c->epsilon, err));
    if (c->epsilon == 0)
        return moe_fail(err, MOE_EINPUT, "%s: the key %s.attention.layer_norm_rms_epsilon is missing or zero",
                        c->gguf->path, c->arch);
    MOE_TRY(read_attention(c, err));
    return read_rope(c, err);
}

moe_status moe_config_read(const moe_gguf *g, moe_config *c, moe_error *err)
{
    *c = (moe_config){.gguf = g, .embedding_scale = 1, .residual_scale = 1, .logit_divisor = 1};
    MOE_TRY(moe_gguf_string(g, "general.architecture", &c->arch, err));
    if (!c->arch)
        return moe_fail(err, MOE_EINPUT, "%s: the key general.architecture is missing, so this is not a model",
                        g->path);
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++) {
        if (strcmp(c->arch, architectures[i].name) == 0) {
            MOE_TRY(read_common(c, err));
            return architectures[i].adjust(c, err);
        }
    }
#define LISTED(name) ", " #name
    return moe_fail(err, MOE_EINPUT, "%s: the architecture '%.64s' is not supported; moerun runs %s", g->path, c->arch,
                    &(MOE_ARCHITECTURES(LISTED))[2]);
}
