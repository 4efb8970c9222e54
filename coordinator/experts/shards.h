/* The coordinator's view of the workers' shards, from which a device copies packed experts. */
#ifndef MOE_EXPERTS_SHARDS_H
#define MOE_EXPERTS_SHARDS_H

#include "base/memory.h"
#include "coordinator/experts/pool.h"

typedef struct moe_shards moe_shards;

/* One worker's packed rows of one matrix of an expert. Those of the next expert are `pitch` further. */
typedef struct {
    int matrix;
    size_t offset; /* within the whole packed matrix */
    const uint8_t *data;
    size_t bytes, pitch;
} moe_shard_rows;

/* For a pool that was launched with MOE_LOAD_SHARDS, and has loaded them. Gives NULL unless all its experts are
 * resident. Close it before the pool's share falls. */
moe_status moe_shards_open(const moe_pool *pool, moe_shards **out, moe_error *err);

/* Accepts NULL. */
void moe_shards_close(moe_shards *s);

/* Has no data for a worker that does not exist, and no bytes for one without rows. */
moe_mapping moe_shards_memory(const moe_shards *s, int worker);

/* The experts below this are in the shards. Other hosts have the rest. */
int moe_shards_held(const moe_shards *s);

/* Lists all rows of `count` experts from `first`, and returns the length of the list; 0 if some are not in memory. */
int moe_shards_find(const moe_shards *s, int layer, int first, int count, moe_shard_rows *out);

#endif
