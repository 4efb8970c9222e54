/*
 * The expert cache, as a worker's compute threads see it: it has each expert in memory by the time a step needs it.
 *
 * A step's experts keep their slots until it has used them. The missing ones are read in the order of use, as slots
 * come free, so any number of slots will do. Predicted experts are prefetched when no such read waits. While all
 * experts fit and those of the step are loaded, no call takes a lock. Otherwise only the planning of a step does, the
 * wait for an expert, and the release of its last rows.
 */
#ifndef MOE_WORKER_EXPERT_CACHE_H
#define MOE_WORKER_EXPERT_CACHE_H

#include "worker/shard.h"

typedef struct moe_expert_cache moe_expert_cache;

/* Ends the process. A read can fail on any thread, and no step can go on without it. */
typedef void moe_give_up(const moe_error *err);

/* It lives as long as the process. */
moe_status moe_expert_cache_open(moe_shard *shard, moe_give_up *give_up, moe_expert_cache **out, moe_error *err);

/* On a first start: reads the whole shard if it fits, or else commits the slots. Each of the `threads` calls it.
 * `scratch` holds the shard's group_bytes. */
void moe_expert_cache_load(moe_expert_cache *c, int threads, void *scratch);

/* Call it now and then, from any thread. It has free slots filled in the background, and does not wait. */
void moe_expert_cache_fill(moe_expert_cache *c);

/* Each thread calls it first in each step. */
void moe_expert_cache_begin(moe_expert_cache *c);

/* The buckets are to be taken in this order, which has those in memory first. */
const moe_bucket *moe_expert_cache_bucket(const moe_expert_cache *c, int half, int nth);

/* Waits for half an expert, and gives the weights of its matrices. Adds the time of repacking to `*repack_ns`.
 * Returns whether it had to wait or repack. */
bool moe_expert_cache_await(moe_expert_cache *c, int half, int expert, const uint8_t *weights[2], void *scratch,
                            uint64_t *repack_ns);

/* Reports `rows` of half an expert as used. Once all of the worker's rows are, it may be evicted. */
void moe_expert_cache_release(moe_expert_cache *c, int half, int expert, int rows);

#endif
