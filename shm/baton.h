/*
 * How the coordinator and its workers take turns on the cores, and how they start afresh when one has failed.
 *
 * Each core has a chain of threads: the coordinator's thread, then a thread of each worker on that core. One of them
 * has the core's baton and the rest sleep. For a step, the baton travels to the end of the chain, with each worker
 * computing gate and up as it passes. The last thread waits at the barrier, and on the way back each computes down.
 *
 * An abort ends every wait, and the workers' threads park, as they do after loading. When all living threads are
 * parked and the dead ones reaped, nobody touches the exchange, so the coordinator can rewind it and resume.
 */
#ifndef MOE_SHM_BATON_H
#define MOE_SHM_BATON_H

#include "shm/protocol.h"

/* The coordinator's side. Steps count from 1 after each resume. `lend` returns early after an abort. */
void moe_baton_lend(moe_exchange *x, int core, uint32_t step);
void moe_baton_abort(moe_exchange *x);
void moe_baton_resume(moe_exchange *x);

/* A worker thread's place in the protocol. It sets the first three. */
typedef struct {
    moe_exchange *exchange;
    moe_worker_plan *plan;
    moe_thread *thread;
    uint32_t steps, batons;
} moe_baton_place;

/* Returns on the next resume. The last of a worker's threads to park calls `report`, which tells the coordinator. */
void moe_baton_park(moe_baton_place *t, void (*report)(void *context), void *context);

/* A step is begin, gate and up, meet, down, end. False means an abort: park next. */
bool moe_baton_begin(moe_baton_place *t);
bool moe_baton_meet(moe_baton_place *t);
void moe_baton_end(moe_baton_place *t);

#endif
