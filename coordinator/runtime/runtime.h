/* Runs a model. The thread that opens an engine is the only one to call it. */
#ifndef MOE_RUNTIME_RUNTIME_H
#define MOE_RUNTIME_RUNTIME_H

#include "coordinator/cache/cache.h"
#include "coordinator/experts/pool.h"
#include "coordinator/forward/profile/profile.h"
#include "coordinator/model/model.h"

#include <stdio.h>

typedef enum { MOE_PREFETCH_AUTO, MOE_PREFETCH_ON, MOE_PREFETCH_OFF } moe_prefetch_mode;

/* None of these changes a bit of the logits, except kv_type. */
typedef struct {
    int threads;      /* 0: the physical cores that may be used */
    int workers;      /* 0: one for each NUMA node in use */
    int batch;        /* most rows in one pass */
    int widest_batch; /* if not 0, the engine may choose another batch, up to this, when experts come from the disk */
    int least_positions;   /* of KV cache, that must fit from the start */
    int64_t memory_budget; /* for all processes; 0 for what is available */
    const char *pack_path; /* may be NULL */
    bool avoid_uring;
    FILE *trace;          /* gets a timeline, which is whole once the engine is closed; may be NULL */
    const moe_link *link; /* to the other hosts, or NULL */
    moe_prefetch_mode prefetch;
    moe_isa isa;
    moe_kv_type kv_type;
    void (*on_progress)(uint64_t loaded_bytes, uint64_t total_bytes); /* may be NULL */
    void (*on_warning)(const char *message);                          /* may be NULL */
} moe_settings;

typedef struct {
    moe_sequence *sequence;
    int32_t position; /* the sequence's length, counting its earlier rows in this batch */
    int32_t token;
    bool wants_logits;
} moe_row;

typedef struct {
    double bandwidth_gb_s, int8_gmac_s;
} moe_limits;

typedef struct moe_runtime moe_runtime;

/* Where things go, and the memory that they take. */
typedef struct {
    const moe_affinity *affinity;
    const moe_pool *pool;   /* NULL for a dense model */
    const moe_hosts *hosts; /* NULL on one host */
    uint64_t trunk_bytes[MOE_MAX_NODES];
    uint64_t limit_bytes;            /* that all processes keep within */
    uint64_t least_bytes, all_bytes; /* needed with the fewest experts resident, and with all */
    uint64_t expert_bytes;           /* of one expert in every layer */
    uint64_t kv_bytes_per_token;
    double resident_share; /* of the experts */
} moe_placement;

/* Decides as moe_runtime_open does, except that a budget counts even if this machine lacks the memory. It starts and
 * loads nothing, so the engine is good only for its settings and placement. */
moe_status moe_runtime_plan(const moe_model *model, const moe_settings *settings, moe_runtime **out, moe_error *err);

/* Valid until the engine is closed. */
moe_placement moe_runtime_placement(moe_runtime *e);

/* For the ranks after 0: holds a share of the experts and runs them, until rank 0 ends the job. */
moe_status moe_serve_as_guest(const moe_model *model, const moe_settings *settings, moe_error *err);

/* The model's experts, for writing a pack. */
moe_experts moe_experts_of(const moe_model *model);

/* Borrows `model`. Returns once the resident weights are loaded. */
moe_status moe_runtime_open(const moe_model *model, const moe_settings *settings, moe_runtime **out, moe_error *err);

/* Accepts NULL. Close the sequences first. */
void moe_runtime_close(moe_runtime *e);

/* With the defaults filled in; `workers` is 0 for a dense model. */
const moe_settings *moe_runtime_settings(const moe_runtime *e);

moe_cache *moe_runtime_cache(const moe_runtime *e);

/* Appends each row to its sequence; any mix of sequences will do. A failure leaves the sequences as they were, or
 * empty if their recurrent state had begun to change. */
moe_status moe_runtime_forward(moe_runtime *e, const moe_row *rows, int n_rows, moe_error *err);

/* Writes out[count][vocab] for the last pass's rows that wanted logits, from the `first` of them. All are finite:
 * a row whose sequence has met other values fails, with the layer that gave them. */
moe_status moe_runtime_logits(moe_runtime *e, int first, int count, float *out, moe_error *err);

/* Later passes add to `profile`, which is borrowed. NULL stops that. */
void moe_runtime_record(moe_runtime *e, moe_profile *profile);

/* Coordinator and workers together, shared pages counted once. */
uint64_t moe_runtime_peak_bytes(moe_runtime *e);

/* Thread-safe: how often a worker was replaced. */
uint64_t moe_runtime_restarts(const moe_runtime *e);

/* Measures what the engine's cores can do with the CPU's best instructions. It raises the peak of memory. */
moe_status moe_runtime_measure_limits(moe_runtime *e, moe_limits *out, moe_error *err);

#endif
