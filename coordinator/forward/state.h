/* The inside of an engine, for the files of this folder. */
#ifndef MOE_FORWARD_STATE_H
#define MOE_FORWARD_STATE_H

#include "base/clock.h"
#include "base/memory.h"
#include "coordinator/forward/cpu/trunk.h"
#include "coordinator/forward/profile/timeline.h"
#include "coordinator/runtime/budget.h"

/* Rows that a thread claims at a time in the steps that work row by row. */
enum { MOE_ROW_GRAIN = 8 };

enum { MOE_MAX_FUSED = 6 };

/* out[i * out_stride ...] = matrix * inputs[i] + bias */
typedef struct {
    const moe_matrix *matrix;
    const void *const *inputs;
    int n_inputs;
    float *out;
    size_t out_stride;
    /* If `head_rows` is not 0, each run of that many rows has inputs and outputs of its own, these far apart. */
    int head_rows;
    size_t head_inputs, head_floats;
} moe_product;

/* What one node's threads claim in a dispatch. */
typedef struct {
    moe_work_cursor cursor;
    moe_work_item *items;
    uint8_t *copies;          /* of the products' inputs, in the node's memory; with several nodes only */
    const void **copied_rows; /* [product][input] */
} moe_work_list;

/* How predicting experts has paid lately. */
typedef struct {
    int trial_steps, rest, rest_left;
    uint64_t guessed, right; /* the workers' counts when the trial began */
} moe_forecast;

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
    int first_chunk, chunks;
    size_t first_partial; /* when chunks are tasks of their own: where theirs start, in tokens */
} moe_query_block;

/* Consecutive rows of one sequence. */
typedef struct moe_row_run {
    int first, count;
    struct moe_row_run *next; /* of the same sequence */
} moe_row_run;

struct moe_runtime {
    const moe_model *model;
    moe_settings settings;
    moe_kernels kernels;
    moe_topology *topology;
    moe_affinity affinity;
    moe_team *team;
    moe_trunk *trunk;
    moe_pool *pool; /* NULL for a dense model */
    moe_cache *cache;
    moe_budget budget;
    moe_forecast forecast;
    moe_hosts *hosts; /* on rank 0 of several */
    uint64_t disk_counted[MOE_DISK_COUNTERS], traffic_counted[MOE_MAX_HOSTS][MOE_TRAFFIC_COUNTERS];

    /* The pass under way. All rows are live until the last layer; then only those that want logits. */
    const moe_row *rows;
    int n_rows, n_live;
    int *live;              /* [live row]: its index in the batch */
    moe_inputs live_inputs; /* the mixer's `inputs`, by live row */
    int *fault_places;      /* [row] */
    int layer;              /* -1 before the first */

    moe_mapping scratch;              /* holds all that follows, down to attention_scratch */
    size_t *offsets;                  /* [layer]: where its memory starts, in a page or in a sequence's state */
    moe_buffer x;                     /* [row][width], the residual stream */
    moe_buffer angles[MOE_MAX_ROPES]; /* [row][2 * pairs], cosines then sines */
    moe_buffer keys, values;          /* [row][kv_heads * head] */
    moe_buffer queries;      /* [live row][heads * head], and then what attention made of them; DeltaNet goes by row */
    moe_buffer output_gates; /* as `queries` */
    moe_buffer strengths, decays; /* [row][DeltaNet's value heads] */
    moe_buffer unabsorbed;        /* [live row]: latent attention's queries as projected, and then its output */
    moe_buffer branch;            /* [live row][width], what is about to join the residual stream */
    moe_buffer gate, up;          /* [live row][dense width] */
    moe_buffer scores;            /* [live row][experts], then the shared expert's gate */
    int32_t *chosen;              /* [live row][top_k] */
    float *chosen_weights;
    int32_t *guesses; /* the same, as predicted for the next layer */
    float *guess_weights;
    int32_t *prefetches; /* [expert] */
    moe_inputs inputs;
    moe_inputs ffn_inputs;    /* in the exchange, if there are workers */
    moe_inputs selection;     /* room for the pointers of `live_inputs` */
    const void **head_inputs; /* [head][live row], for latent attention */
    moe_buffer head_codes;    /* what those point to when they are quantised */
    moe_query_block *blocks;
    moe_row_run *runs, **first_runs;
    moe_work_list *work_lists;    /* [node] */
    size_t copy_bytes;            /* of the `copies` in each */
    moe_buffer attention_scratch; /* [core] */
    moe_mapping chunk_partials;   /* grows with the context */

    moe_profile *profile, unrecorded;
    uint64_t lap_ns;
    moe_timeline timeline;
};

/* Charges the time since the last lap to `phase`. */
static inline void moe_lap(moe_runtime *e, moe_phase phase)
{
    uint64_t now = moe_now_ns();
    e->profile->ns[phase] += now - e->lap_ns;
    if (e->timeline.file)
        moe_timeline_phase(&e->timeline, phase, e->lap_ns, now);
    e->lap_ns = now;
}

static inline const moe_layer *moe_current_layer(const moe_runtime *e)
{
    return &e->model->layers[e->layer];
}

static inline const moe_layer_config *moe_layer_shape(const moe_runtime *e)
{
    return &e->model->config.layer[e->layer];
}

static inline moe_kv_shape moe_kv_shape_of(const moe_config *c, int layer, moe_kv_type type)
{
    return (moe_kv_shape){type, c->layer[layer].head, c->layer[layer].mixer == MOE_MIXER_LATENT ? c->latent.rank : 0};
}

static inline void moe_for_live_rows(moe_runtime *e, void (*task)(void *engine, int row, int core))
{
    moe_team_for(e->team, e->n_live, MOE_ROW_GRAIN, task, e);
}

/* steps.c. `kinds` has a bit for each moe_input_kind; a NULL matrix needs none. */
unsigned moe_kind_bit(moe_type type);
unsigned moe_kind_for(const moe_matrix *m);
void moe_quantise_row(const moe_runtime *e, const float *values, int n, unsigned kinds, const moe_inputs *inputs,
                      int row);

/* Normalises `width` values into input `row`. `room` holds the floats between, unless floats are among the kinds. */
void moe_normalise(const moe_runtime *e, const float *x, const float *weight, float *room, unsigned kinds,
                   const moe_inputs *inputs, int row);

/* Adds `branch` to a live row of the residual stream, normalising it in place first if `norm` is not NULL. */
void moe_join(const moe_runtime *e, int row, float *branch, const float *norm);

/* moe_project passes over products whose matrix is NULL. */
moe_product moe_product_of(const moe_matrix *m, const moe_inputs *inputs, int n_rows, moe_buffer out);
void moe_project(moe_runtime *e, const moe_product *products, int n_products, moe_phase phase);
void moe_project_live(moe_runtime *e, const moe_matrix *m, moe_buffer out);

/* multiply.c: up to MOE_MAX_FUSED products in one dispatch. A thread reads only the rows of its own node. */
void moe_multiply(moe_runtime *e, const moe_product *products, int n_products);

/* attention.c, latent.c, delta.c: the mixers. Each turns `inputs` into the inputs of its output matrix. */
moe_status moe_mix_attention(moe_runtime *e, moe_error *err);
moe_status moe_mix_latent(moe_runtime *e, moe_error *err);
moe_status moe_mix_delta(moe_runtime *e, moe_error *err);
size_t moe_delta_state_bytes(const moe_delta_config *d);

/* attend.c. Rows whose keys share cache lines should be stored by one thread, in grains of this many. */
enum { MOE_STORE_GRAIN = 32 };
void moe_rotate(const moe_runtime *e, float *head, int row);
void moe_store_kv(const moe_runtime *e, int row, int kv_head, const float *key, const float *value);
size_t moe_attention_scratch_floats(const moe_config *c);

/* Replaces each head of the live rows' queries, from its start, with what it gathers from the cache. */
moe_status moe_attend_cache(moe_runtime *e, moe_error *err);

/* ffn.c: adds the mixer's `branch` to the residual stream, and then the layer's second half. */
moe_status moe_feed_forward(moe_runtime *e, moe_error *err);

/* faults.c. Any thread may inspect a live row's values. Once the pass is settled, a live row can be checked. */
#define MOE_NOT_FINITE " gives values that are not finite; the file's weights may be damaged"
typedef enum { MOE_IN_MIXER, MOE_IN_FFN } moe_layer_half;
bool moe_all_finite(const float *values, size_t n);
void moe_inspect(const moe_runtime *e, int row, moe_layer_half half, const float *values, int n);
void moe_settle_faults(moe_runtime *e);
moe_status moe_check_row(const moe_runtime *e, int row, moe_error *err);

/* scratch.c. The first returns the bytes needed, and sets the pointers once `scratch` is mapped. */
size_t moe_lay_out_scratch(moe_runtime *e);
size_t moe_page_bytes(const moe_model *m, moe_kv_type type);
size_t moe_state_bytes(const moe_model *m);

/* experts.c: has the workers run the `chosen` experts on the live rows' floats in ffn_inputs. */
moe_status moe_run_experts(moe_runtime *e, moe_error *err);

/* experts.c: adds what the disks and the network have done since the last call. */
void moe_collect_counts(moe_runtime *e, moe_profile *p);

/* engine.c, for hosting.c. A new engine holds all experts. It is started once its budget is planned, and
 * closed also if making it fails. */
moe_status moe_runtime_make(const moe_model *model, const moe_settings *settings, moe_runtime **out, moe_error *err);
moe_status moe_runtime_hold(moe_runtime *e, int first_expert, int n_experts, moe_error *err);
moe_status moe_runtime_start(moe_runtime *e, moe_error *err);

/* hosting.c: on rank 0, shares the experts out among the hosts, and holds only its own. */
moe_status moe_recruit_hosts(moe_runtime *e, moe_error *err);

static inline bool moe_is_guest(const moe_runtime *e)
{
    return e->settings.link && e->settings.link->rank > 0;
}

/* prefetch.c: fills `prefetches` for the next layer, and returns how many. It uses `inputs` and the experts' `scores`.
 */
int moe_list_prefetches(moe_runtime *e);

/* router.c: turns the output of a layer's router, which it overwrites, into top_k experts and their weights. */
void moe_choose_experts(const moe_runtime *e, int layer, float *scores, int32_t *chosen, float *weights);

/* router.c: fills `chosen` and its weights for the live rows, whose router inputs are in `inputs`. */
void moe_route(moe_runtime *e, const moe_inputs *inputs);

#endif
