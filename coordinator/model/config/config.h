/* The sizes of a model and the choices that its architecture makes, from the metadata alone. */
#ifndef MOE_MODEL_CONFIG_CONFIG_H
#define MOE_MODEL_CONFIG_CONFIG_H

#include "coordinator/gguf/gguf.h"
#include "kernels/kernels.h"
#include "shm/source.h"

enum { MOE_MAX_HEADS = 1024, MOE_MAX_GROUPS = 256, MOE_MAX_ROPES = 2, MOE_LAYER_BLOCKS = 2 };

typedef enum { MOE_QK_NORM_NONE, MOE_QK_NORM_HEAD, MOE_QK_NORM_WHOLE } moe_qk_norm;

/* One row for each kind of block: its constant, and the name of its file and descriptor in forward/blocks/. */
#define MOE_BLOCKS(X)                     \
    X(ATTENTION, attention)               \
    X(LATENT_ATTENTION, latent_attention) \
    X(DELTA_NET, delta_net)               \
    X(DENSE_FFN, dense_ffn)               \
    X(EXPERTS, experts)

#define MOE_BLOCK_CONSTANT(constant, name) MOE_BLOCK_##constant,
typedef enum { MOE_NO_BLOCK, MOE_BLOCKS(MOE_BLOCK_CONSTANT) MOE_BLOCK_KINDS } moe_block_kind;

/* YaRN blends from the pair that makes `beta_fast` rotations in the original context to that which makes `beta_slow`.
 */
typedef struct {
    double beta_fast, beta_slow;
    bool truncate;           /* those two are rounded outwards to whole pairs */
    double extrapolation;    /* the share of its own frequency that a fast pair keeps */
    double attention_factor; /* of cosines and sines; 0 for the usual one, which follows from the factor */
} moe_yarn_config;

typedef struct {
    int dims;      /* of a head that are rotated */
    bool adjacent; /* pairs are (2i, 2i + 1) rather than (i, i + dims / 2) */
    bool uses_yarn;
    int original_context;
    double base, factor;
    double magnitude; /* of cosines and sines */
    moe_yarn_config yarn;
} moe_rope_config;

typedef struct {
    /* In the order in which they run; MOE_NO_BLOCK is passed over. By default attention, then experts. */
    moe_block_kind blocks[MOE_LAYER_BLOCKS];
    int kv_heads, head; /* as the cache holds them */
    int window;         /* positions that a query sees, its own among them; 0 for all */
    int rope;           /* index into moe_config.ropes */
} moe_layer_config;

/* Multi-head latent attention. A head's query is [plain, rotated]; the cache holds [latent, rotated]. */
typedef struct {
    int width, plain, value; /* of the latent, of a query's unrotated part, and of a head's value */
} moe_latent_config;

/* Gated DeltaNet. */
typedef struct {
    int key_heads, value_heads, head, taps;
    bool tiled; /* value head j reads key head j % key_heads, rather than one for each run of value heads */
} moe_delta_config;

typedef struct {
    const moe_gguf *gguf;
    const char *arch;  /* also the prefix of the keys */
    bool *key_is_read; /* [value of `gguf`] */
    int layers, width, context;
    int skipped_layers; /* follow `layers` in the file, and predict further tokens */
    double epsilon, embedding_scale, residual_scale, logit_divisor;
    double logit_cap; /* 0 for none */
    bool post_norms;  /* every branch is normalised on its way out too */

    int heads;
    moe_qk_norm qk_norm;
    bool value_norm;      /* each head's value, without weights; a layer may then take its keys for values */
    bool gated_attention; /* a sigmoid gate on attention's output */
    bool sinks;
    double attention_scale;
    double temperature_scale; /* queries grow by 1 + this * ln(1 + floor(position / temperature_length)) */
    int temperature_length;
    moe_rope_config ropes[MOE_MAX_ROPES];
    moe_latent_config latent;
    moe_delta_config delta;

    int experts, top_k; /* 0 in a dense model */
    int dense_layers;   /* the first ones */
    moe_activation activation;
    bool expert_biases, gated_shared_expert;
    bool sigmoid_router, selection_bias; /* the bias is required; any model may have one */
    int groups, groups_used;             /* 1 of 1 for no grouping */
    int group_top_k;                     /* a group's score is the sum of so many of its best experts: 1 or 2 */
    bool renormalise;                    /* the chosen experts' weights */
    double route_scale;

    moe_layer_config layer[MOE_MAX_LAYERS];
} moe_config;

#endif
