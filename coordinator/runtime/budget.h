/*
 * Keeps all processes within one memory budget. The trunk, the KV cache and the buffers get what they need, and the
 * resident experts are what gives way, also when other programs need the memory.
 */
#ifndef MOE_RUNTIME_BUDGET_H
#define MOE_RUNTIME_BUDGET_H

#include "coordinator/runtime/runtime.h"

#include <pthread.h>

typedef struct {
    /* Held by whoever uses the team or the pool: the engine's caller or, while that is idle, the watcher. Recursive. */
    pthread_mutex_t lock;
    uint64_t fixed_bytes, buffer_bytes; /* the buffers' at a full batch */
    int rows, small_passes;             /* of the buffers that may be in memory; passes since a large one */
    int64_t settled_limit;
    double share; /* of the experts that is resident */

    _Atomic int64_t limit;                  /* to keep within; the watcher follows the machine with it */
    _Atomic int64_t ceiling;                /* the same without headroom: growth past it fails */
    _Atomic uint64_t own_bytes, peak_bytes; /* of the coordinator, as reckoned; of all, as measured */
    pthread_t watcher;
    int closing_fd; /* -1 without a watcher */
} moe_budget;

/* Chooses the batch and the resident share. With `trust`, a given budget holds whatever the machine has. */
void moe_budget_plan(moe_runtime *e, bool trust);

/* What it takes to start with `share` of the experts resident. */
uint64_t moe_budget_need(const moe_runtime *e, double share);

/* Fails, with a size that would work, if not even the fewest experts fit. */
moe_status moe_budget_check(const moe_runtime *e, moe_error *err);

/* Starts the watcher, once the pool has been started. */
moe_status moe_budget_watch(moe_runtime *e, moe_error *err);
void moe_budget_stop(moe_budget *b);

/* Makes room for a pass. It may clear the scratch buffers. */
moe_status moe_budget_admit(moe_runtime *e, int n_rows, moe_error *err);

/* Makes room for some more bytes, before they are allocated. Not during a step of the pool. */
moe_status moe_budget_reserve(void *engine, size_t bytes, moe_error *err);

/* Between steps: follows the limit, if that has moved. */
moe_status moe_budget_follow(moe_runtime *e, moe_error *err);

#endif
