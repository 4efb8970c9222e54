/*
 * How the coordinator and its workers share the cores, and how they start afresh when a worker has died.
 *
 * Each core has a chain of threads: the coordinator's, then one of each worker on that core. Only the thread with the
 * core's baton runs; the rest sleep on a futex. In a step (one layer's routed experts) the baton goes along the chain,
 * and each worker thread computes its rows of the gate and up projections. The last one waits at a barrier for all
 * other cores. Then the baton goes back, and each computes its rows of the down projection.
 *
 * An abort ends every wait, and the workers' threads park: they sleep until the next resume, as they do after loading.
 * Once all are parked and dead workers reaped, nobody touches the exchange, so the coordinator can reset it and resume.
 */
#ifndef MOE_SHM_BATON_H
#define MOE_SHM_BATON_H

#include "shm/protocol.h"

/* The coordinator's side. `lend` returns with the baton, or after an abort. Steps count from 1 after each resume. */
void moe_baton_lend(moe_exchange *x, int core, uint32_t step);
void moe_baton_abort(moe_exchange *x);
void moe_baton_resume(moe_exchange *x);

/* A worker thread's side. The thread sets the first three fields, and zeros the rest. */
typedef struct {
    moe_exchange *exchange;
    moe_worker_plan *plan;
    moe_thread *thread;
    uint32_t steps, batons; /* begun and received since the last resume */
} moe_baton_state;

/* Returns on the next resume. The last of a worker's threads to park calls `report`, which tells the coordinator. */
void moe_baton_park(moe_baton_state *t, void (*report)(void *context), void *context);

/* A step is begin, gate and up, meet (the barrier), down, end. False means an abort: park next. */
bool moe_baton_begin(moe_baton_state *t);
bool moe_baton_meet(moe_baton_state *t);
void moe_baton_end(moe_baton_state *t);

#endif
