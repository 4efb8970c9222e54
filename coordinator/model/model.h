/* A model's tensors, each checked and given its role. Small vectors are read; matrices stay in the file. */
#ifndef MOE_MODEL_MODEL_H
#define MOE_MODEL_MODEL_H

#include "coordinator/model/config/rope.h"
#include "shm/source.h"

/* Some rows of a tensor: from `first`, runs of `run` rows that start `stride` apart. */
typedef struct {
    int first, run, stride;
} moe_view;

/* A matrix of the trunk. Files fuse matrices in many ways, so several may share a tensor. */
typedef struct {
    const moe_tensor *tensor;
    moe_view view;
    bool transposed; /* each run of the view is */
    moe_type type;
    int rows, cols;
    int index;         /* in moe_model.matrices */
    size_t bytes;      /* as moe_model_read_matrix gives it */
    const float *bias; /* [rows], or NULL */
} moe_matrix;

/* Throughout, what a layer lacks is NULL. */
typedef struct {
    const moe_matrix *gate, *up, *down;
} moe_ffn;

typedef struct {
    const moe_matrix *query_down; /* then the query is made from its output */
    const float *query_norm, *norm;
    const moe_matrix *absorb, *expand; /* each head's rows follow those of the head before */
} moe_latent_weights;

typedef struct {
    const moe_matrix *strength, *decay; /* a row for each value head */
    const float *taps;                  /* [query, key and value heads][tap][dimension] */
    const float *decay_bias, *decay_rate, *norm;
} moe_delta_weights;

typedef struct {
    /* The mixer. In latent attention `key` makes the latent too. */
    const float *mixer_norm, *query_norm, *key_norm, *sinks, *mixer_post_norm;
    const moe_matrix *query, *key, *value, *output_gate, *mixer_output;
    moe_latent_weights latent;
    moe_delta_weights delta;

    const float *ffn_norm, *ffn_post_norm;
    moe_ffn dense; /* the whole FFN of a dense layer, or the shared expert beside routed ones */
    const moe_matrix *router, *shared_gate;
    const float *selection_bias, *expert_scales; /* [expert] */
    const float *down_biases;                    /* [expert][width] */

    /* Where the dense FFN and the experts are branches of their own. */
    const float *router_norm, *experts_norm, *dense_post_norm, *experts_post_norm;
    const float *output_scale; /* one value, for the whole residual stream */
} moe_layer;

typedef struct {
    moe_config config;
    moe_rope ropes[MOE_MAX_ROPES];
    int vocab;
    const moe_tensor *embedding;
    moe_layer *layers;
    const float *output_norm;
    const moe_matrix *output;

    moe_file *files;
    moe_layer_source *experts; /* [layer] */
    moe_place *places;         /* [layer][expert][matrix] */
    uint64_t expert_bytes;

    moe_matrix *matrices; /* every matrix of the trunk */
    int n_matrices;
    struct moe_arena *arena; /* owns every array above */
    uint64_t arena_bytes;
} moe_model;

/* Borrows `g`. A tensor that is missing, misshapen or without a role is an error. */
moe_status moe_model_open(const moe_gguf *g, moe_model **out, moe_error *err);

/* Accepts NULL. */
void moe_model_close(moe_model *m);

/* Reads `count` rows of a tensor as the file stores them. Thread-safe. */
moe_status moe_model_read_rows(const moe_model *m, const moe_tensor *t, int first, int count, void *out,
                               moe_error *err);

/* Reads `count` rows of a trunk matrix, as GGUF stores rows of `matrix->type`. Thread-safe. */
moe_status moe_model_read_matrix(const moe_model *m, const moe_matrix *matrix, int first, int count, void *out,
                                 moe_error *err);

#endif
