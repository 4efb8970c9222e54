/* One thread's part in the expert pass of a layer. */
#ifndef MOE_WORKER_PASS_H
#define MOE_WORKER_PASS_H

#include "kernels/kernels.h"
#include "worker/expert_cache.h"

/* What the threads of a worker share. */
typedef struct {
    moe_shard shard;
    moe_expert_cache *cache;
    moe_work_queue *queues[MOE_HALVES]; /* [group] */
    moe_kernels kernels;
} moe_pass_shared;

typedef struct {
    moe_pass_shared *shared;
    moe_thread *thread;
    moe_span_ring *ring;
    uint64_t lap_ns;
    moe_work_item *items; /* [bucket] */
    const void **inputs;  /* [token of a bucket] */
    float *up;            /* the up projection of one claim */
    uint8_t *quantised;   /* one bucket's hidden values */
    void *scratch;        /* for repacking */
} moe_pass;

/* Fills in the rest, once `shard` is open. That lives as long as the process. */
moe_status moe_pass_share(moe_pass_shared *shared, moe_error *err);

/* Call it on the pinned thread, so that the scratch memory is local. That lives as long as the process. */
moe_status moe_pass_open(moe_pass_shared *shared, moe_thread *thread, moe_pass *p, moe_error *err);

/* Checks the step in the exchange, and writes this worker's rows of the hidden values. */
moe_status moe_pass_gate_up(moe_pass *p, moe_error *err);

/* After the barrier: writes this worker's rows of the outputs. */
void moe_pass_down(moe_pass *p);

/* Forgets an abandoned step. No thread of the worker is in one. */
void moe_pass_rewind(moe_pass_shared *shared);

#endif
