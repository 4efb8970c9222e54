/* A worker's rows of every expert: where they lie in the files, and how they become weights that a kernel can read. */
#ifndef MOE_WORKER_SHARD_H
#define MOE_WORKER_SHARD_H

#include "base/memory.h"
#include "kernels/kernels.h"
#include "shm/protocol.h"

typedef struct {
    moe_type type;
    int first_row, rows, cols;
    size_t offset; /* of its region within a slot */
    float *bias;   /* [expert][rows], or NULL */
} moe_shard_matrix;

typedef struct {
    moe_shard_matrix matrices[MOE_EXPERT_MATRICES];
    moe_activation activation;
} moe_shard_layer;

typedef struct {
    moe_exchange *exchange;
    moe_worker_plan *plan;
    const char *path; /* of what the experts are read from, for messages */
    moe_shard_layer *layers;
    size_t group_bytes; /* of the largest group of rows */
    moe_slot_layout layout;
    moe_mapping memory;
    _Atomic int32_t *labels; /* [slot], in the segment, where they outlive the process; the cache gives them meaning */
} moe_shard;

/* The shard's rows of one matrix of one expert. */
typedef struct {
    const moe_shard_matrix *matrix;
    moe_place place;
    size_t bytes; /* in the file */
} moe_extent;

/* Sizes, maps and binds the segment. It lives as long as the process. */
moe_status moe_shard_open(moe_exchange *x, moe_worker_plan *plan, moe_shard *s, moe_error *err);

moe_extent moe_shard_extent(const moe_shard *s, int layer, int expert, int matrix);

/* An extent is read to where a direct read would put it in its region. */
static inline uint8_t *moe_landing(const moe_extent *e, uint8_t *region)
{
    return region + e->place.offset % MOE_READ_ALIGNMENT;
}

/* Repacks rows of a GGUF that have landed, to the start of their region. `room` holds group_bytes. */
void moe_shard_repack(const moe_extent *e, uint8_t *region, void *room);

/* Compares rows of a pack with their checksums. */
moe_status moe_shard_verify(const moe_shard *s, const moe_extent *e, const uint8_t *weights, moe_error *err);

#endif
