/* A model's tensors, each checked and given its role. Small vectors are read; matrices stay in the file. */
#ifndef MOE_MODEL_MODEL_H
#define MOE_MODEL_MODEL_H

#include "coordinator/model/rope.h"
#include "shm/source.h"

/* A matrix of the trunk. */
typedef struct {
    const moe_tensor *tensor;
    moe_type type;
    int rows, cols;
    int index;         /* in moe_model.matrices */
    size_t bytes;      /* as moe_model_read_matrix gives it */
    const float *bias; /* [rows], or NULL */
} moe_matrix;

typedef struct {
    const moe_matrix *gate, *up, *down;
} moe_ffn;

/* What a layer lacks is NULL. */
typedef struct {
    const float *attention_norm, *query_norm, *key_norm, *ffn_norm;
    const moe_matrix *query, *key, *value, *attention_output;
    const moe_matrix *router;
    moe_ffn dense; /* the whole FFN of a dense layer, or the shared expert beside routed ones */
} moe_layer;

typedef struct {
    moe_config config;
    moe_rope rope;
    int vocab;
    const moe_tensor *embedding;
    moe_layer *layers;
    const float *output_norm;
    const moe_matrix *output;

    int32_t *files;            /* the descriptor of each file */
    moe_layer_source *experts; /* [layer] */
    moe_place *places;         /* [layer][expert][matrix] */
    uint64_t expert_bytes;

    moe_matrix *matrices; /* every matrix of the trunk */
    int n_matrices;
    float **vectors; /* by tensor; owns what the float pointers above point to */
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
