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
    void (*on_warning)(const char *message); /* may be NULL; called on another thread */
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

/* With several domains: copies a token's input into the memory of one. Thread-safe. */
void moe_pool_copy_input(moe_pool *p, int domain, moe_input_kind kind, int token);

/*
 * Sorts the choices, experts[token * top_k + rank], into buckets, and returns how many. A choice of -1 is skipped.
 * `copied` says that every domain has a copy of every input.
 */
int moe_pool_submit(moe_pool *p, int layer, const int32_t *experts, int n_tokens, bool copied, moe_crew crew);

/* Lends the crew's cores to the workers for the step submitted. If a worker fails, the step is done again. */
moe_status moe_pool_run(moe_pool *p, moe_crew crew, moe_error *err);

/* For the workers' plans, and what their holders measured in the last step. */
const moe_exchange *moe_pool_exchange(const moe_pool *p);

/* The unweighted output of the expert that `token` chose at `rank`, if not -1. Lasts until the next submit;
 * thread-safe. */
const float *moe_pool_output(const moe_pool *p, int token, int rank);

/* Of all workers; see moe_peak_memory. */
uint64_t moe_pool_peak_bytes(const moe_pool *p);

/* Thread-safe: how often a worker was replaced, and whether one kept dying, so that every step now fails. */
uint64_t moe_pool_restarts(const moe_pool *p);
bool moe_pool_broken(const moe_pool *p);

#endif
