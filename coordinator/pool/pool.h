/* The worker processes that own the routed experts. One thread drives a pool, except where noted. */
#ifndef MOE_POOL_POOL_H
#define MOE_POOL_POOL_H

#include "kernels/kernels.h"
#include "shm/protocol.h"

typedef struct {
    const char *model_path; /* for messages */
    const int32_t *files;   /* every descriptor that a moe_place names; they must outlive the pool */
    int n_files;
    const moe_layer_source *layers;
    const moe_place *places; /* [layer][expert][matrix] */
    int n_layers, n_experts, top_k;
    int max_tokens;
    int workers;
    moe_isa isa;
    const moe_seating *seating;
} moe_pool_config;

typedef struct moe_pool moe_pool;

/* Bytes of the exchange that a full batch touches. */
size_t moe_pool_exchange_bytes(const moe_pool_config *config);

/* Starts the workers, which load while the caller goes on. */
moe_status moe_pool_open(const moe_pool_config *config, moe_pool **out, moe_error *err);

/* Accepts NULL. No worker outlives it. */
void moe_pool_close(moe_pool *p);

/* Waits at most `timeout_ms` for the workers to finish loading. Call it until `*ready`. */
moe_status moe_pool_await_load(moe_pool *p, int timeout_ms, bool *ready, moe_error *err);

/* Thread-safe. */
uint64_t moe_pool_loaded_bytes(const moe_pool *p);

/* Where the caller puts the input of token 0 in this kind; token t is t * `*stride_bytes` further. */
uint8_t *moe_pool_inputs(const moe_pool *p, moe_input_kind kind, size_t *stride_bytes);

/*
 * A step has three parts. Submit sorts the choices, experts[token * top_k + rank], into buckets, and returns how many.
 * The thread on each seat then lends its core until that seat's work is done. Once all are back, finish reports.
 */
int moe_pool_submit(moe_pool *p, int layer, const int32_t *experts, int n_tokens);
void moe_pool_lend(moe_pool *p, int seat);

/* Adds the step's time, averaged over the seats, to phase_ns[MOE_STEP_PHASES], and each worker's to worker_ns[]. */
moe_status moe_pool_finish(moe_pool *p, uint64_t *phase_ns, uint64_t *worker_ns, moe_error *err);

/* The unweighted output of the expert that `token` chose at `rank`. Valid until the next submit; thread-safe. */
const float *moe_pool_output(const moe_pool *p, int token, int rank);

/* Of all workers; see moe_peak_memory. */
uint64_t moe_pool_peak_bytes(const moe_pool *p);

#endif
