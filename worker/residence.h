/*
 * Has each expert in memory by the time that a step needs it. The calls are for a worker's compute threads.
 *
 * A step's experts keep their slots until it has used them. The missing ones are read in the order of use, as slots
 * come free, so any number of slots will do. Expected experts are read when no such read waits. While there is room for
 * every expert and the step's are ready, no call takes a lock.
 */
#ifndef MOE_WORKER_RESIDENCE_H
#define MOE_WORKER_RESIDENCE_H

#include "worker/shard.h"

typedef struct moe_residence moe_residence;

/* Ends the process. A read can fail on any thread, and no step can go on without it. */
typedef void moe_give_up(const moe_error *err);

/* It lives as long as the process. */
moe_status moe_residence_open(moe_shard *shard, moe_give_up *give_up, moe_residence **out, moe_error *err);

/* On a first start: reads the whole shard if it fits, or else commits the slots. Each of the `threads` calls it. `room`
 * holds a group of rows.
 */
void moe_residence_load(moe_residence *r, int threads, void *room);

/* Each thread calls it first in each step. */
void moe_residence_begin(moe_residence *r);

/* The buckets are to be taken in this order, which has those in memory first. */
const moe_bucket *moe_residence_bucket(const moe_residence *r, int half, int nth);

/* Waits for half an expert, and gives the weights of its matrices. Adds the time of repacking to `*repack_ns`.
 * Returns whether it took any time at all. */
bool moe_residence_await(moe_residence *r, int half, int expert, const uint8_t *weights[2], void *room,
                         uint64_t *repack_ns);

/* Says that some of the worker's rows of half an expert have been used. */
void moe_residence_release(moe_residence *r, int half, int expert, int rows);

#endif
