/* The sizes of a model and the choices that its architecture makes, from the metadata alone. */
#ifndef MOE_MODEL_CONFIG_H
#define MOE_MODEL_CONFIG_H

#include "coordinator/gguf/gguf.h"

typedef enum { MOE_QK_NORM_NONE, MOE_QK_NORM_HEAD, MOE_QK_NORM_WHOLE } moe_qk_norm;

typedef struct {
    int dims;      /* the leading dimensions of a head that turn */
    bool adjacent; /* pairs are (2i, 2i + 1) rather than (i, i + dims / 2) */
    bool yarn;
    int original_context;
    double base, factor, attention_factor;
} moe_rope_config;

typedef struct {
    const moe_gguf *gguf;
    const char *arch;
    int layers, width, context;
    int heads, kv_heads, head;
    int experts, top_k; /* 0 in a dense model */
    bool renormalise;   /* the chosen experts' weights */
    moe_qk_norm qk_norm;
    moe_rope_config rope;
    double epsilon, attention_scale, embedding_scale, residual_scale, logit_divisor;
} moe_config;

/* Borrows `g`. */
moe_status moe_config_read(const moe_gguf *g, moe_config *c, moe_error *err);

/* For arch/: reads the positive number "ARCH.`key`". Leaves `*out` alone if that is absent or zero. */
moe_status moe_config_scale(const moe_config *c, const char *key, double *out, moe_error *err);

/* One row for each file in arch/, whose function adjusts a config that holds the common keys and defaults. */
#define MOE_ARCHITECTURES(X) X(granitemoe) X(llama) X(olmoe) X(qwen3moe)

#define MOE_DECLARE_ARCHITECTURE(name) moe_status moe_arch_##name(moe_config *c, moe_error *err);
MOE_ARCHITECTURES(MOE_DECLARE_ARCHITECTURE)

#endif
