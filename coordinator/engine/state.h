/* The inside of an engine, for the files of this folder. */
#ifndef MOE_ENGINE_STATE_H
#define MOE_ENGINE_STATE_H

#include "coordinator/engine/engine.h"
#include "coordinator/engine/trunk.h"
#include "coordinator/pool/pool.h"
#include "shm/claim.h"
#include "shm/clock.h"
#include "shm/memory.h"

/* Rows that a thread claims at a time in the steps that work row by row. */
enum { MOE_ROW_GRAIN = 8 };

enum { MOE_MAX_FUSED = 3 };

/* out[i * out_stride ...] = matrix * inputs[i] + bias */
typedef struct {
    const moe_matrix *matrix;
    const void *const *inputs;
    int n_inputs;
    float *out;
    size_t out_stride;
} moe_product;

/* What one domain's threads claim in a dispatch. */
typedef struct {
    moe_work_cursor cursor;
    moe_work_item *items;
} moe_work_list;

/* Floats for each row of a batch. */
typedef struct {
    float *data;
    size_t stride;
} moe_buffer;

static inline float *moe_row_of(moe_buffer b, int row)
{
    return b.data + row * b.stride;
}

/* Room for each row of a batch as a matmul's input, in every kind. */
typedef struct {
    void **rows[MOE_INPUT_KINDS];
} moe_inputs;

/* Queries that attend together: consecutive live rows of one sequence within one chunk. */
typedef struct {
    int first, count;
    int chunks;
    size_t first_partial; /* when chunks are tasks of their own: where theirs start, in rows */
} moe_query_block;

struct moe_engine {
    const moe_model *model;
    moe_settings settings;
    moe_kernels kernels;
    moe_topology *topology;
    moe_seating seating;
    moe_team *team;
    moe_trunk *trunk;
    moe_pool *pool; /* NULL for a dense model */
    moe_cache *cache;
    struct moe_residency *residency; /* which experts are in memory */
    moe_kv_shape kv_shape;

    /* The pass under way. Rows are live until the last layer has stored their keys; then only those that want logits.
     */
    const moe_row *rows;
    int n_rows, n_live;
    int *live; /* [live row]: its index in the batch */
    int layer;

    moe_mapping scratch;     /* holds all that follows, down to attention_scratch */
    moe_buffer x;            /* [row][width], the residual stream; by batch index, like angles, keys and values */
    moe_buffer angles;       /* [row][2 * pairs], cosines then sines */
    moe_buffer keys, values; /* [row][kv_heads * head] */
    moe_buffer queries;      /* [live row][heads * head], and then what attention made of them */
    moe_buffer branch;       /* [live row][width], what is about to join the residual stream */
    moe_buffer gate, up;     /* [live row][dense width] */
    moe_buffer scores;       /* [live row][experts] */
    int32_t *chosen;         /* [live row][top_k] */
    float *chosen_weights;
    moe_inputs inputs;
    moe_inputs ffn_inputs;    /* in the exchange, if there are workers */
    const void **live_inputs; /* [live row]: a selection from `inputs` */
    moe_query_block *blocks;
    moe_work_list *work_lists;    /* [domain] */
    moe_buffer attention_scratch; /* [seat] */
    moe_mapping chunk_partials;   /* grows with the context */

    moe_profile *profile, unrecorded;
    uint64_t lap_ns;
};

/* Charges the time since the last lap to `phase`. */
static inline void moe_lap(moe_engine *e, moe_phase phase)
{
    uint64_t now = moe_now_ns();
    e->profile->ns[phase] += now - e->lap_ns;
    e->lap_ns = now;
}

static inline const moe_layer *moe_current_layer(const moe_engine *e)
{
    return &e->model->layers[e->layer];
}

/* forward.c. `kinds` has a bit for each moe_input_kind. */
unsigned moe_kind_bit(moe_type type);
void moe_quantise_row(const moe_engine *e, const float *values, int n, unsigned kinds, const moe_inputs *inputs,
                      int row);
moe_product moe_product_of(const moe_matrix *m, const moe_inputs *inputs, int n_rows, moe_buffer out);
void moe_project(moe_engine *e, const moe_product *products, int n_products, moe_phase phase);

/* multiply.c: up to MOE_MAX_FUSED products in one dispatch. A thread reads only the rows of its own domain. */
void moe_multiply(moe_engine *e, const moe_product *products, int n_products);

/* attention.c: stores the keys and values of all rows, and turns the live rows' queries into attention's output. */
size_t moe_attention_scratch_floats(const moe_config *c);
moe_status moe_attention(moe_engine *e, moe_error *err);

/* scratch.c. The first returns the bytes needed, and sets the pointers once `scratch` is mapped. */
size_t moe_lay_out_scratch(moe_engine *e);
size_t moe_page_bytes(const moe_model *m, moe_kv_type type);
size_t moe_state_bytes(const moe_model *m);

/* experts.c: has the workers run the `chosen` experts on the live rows' floats in ffn_inputs. */
moe_status moe_run_experts(moe_engine *e, moe_error *err);

/* router.c: turns the output of a layer's router, which it overwrites, into top_k experts and their weights. */
void moe_choose_experts(const moe_engine *e, int layer, float *scores, int32_t *chosen, float *weights);

/* router.c: routes the live rows of ffn_inputs, runs their experts, and adds the result to the residual stream. */
moe_status moe_routed_experts(moe_engine *e, moe_error *err);

#endif
