/* A worker's rows of every expert, packed. */
#ifndef MOE_WORKER_SHARD_H
#define MOE_WORKER_SHARD_H

#include "kernels/kernels.h"
#include "shm/claim.h"
#include "shm/memory.h"
#include "shm/protocol.h"

typedef struct {
    moe_type type;
    int first_row, rows, cols;
    size_t offset; /* within the expert */
    float *bias;   /* [expert][rows], or NULL */
} moe_shard_matrix;

/* Expert after expert; in each, gate, up and down. */
typedef struct {
    moe_shard_matrix matrices[MOE_EXPERT_MATRICES];
    size_t offset, expert_bytes;
    moe_activation activation;
} moe_shard_layer;

typedef struct {
    moe_exchange *exchange;
    moe_worker_plan *plan;
    _Atomic uint8_t *packed; /* [layer][expert], after the weights, so that a new start goes on where the last ended */
    moe_shard_layer *layers;
    moe_work_item *load_items; /* one for each layer; a unit is an expert */
    moe_work_cursor load_cursor;
    moe_mapping memory;
} moe_shard;

/* Sizes, maps and binds the shard. It lives as long as the process. */
moe_status moe_shard_open(moe_exchange *x, moe_worker_plan *plan, moe_shard *s, moe_error *err);

/* Reads and packs experts until none is left. Each of the worker's `threads` calls it. */
moe_status moe_shard_load(moe_shard *s, int threads, moe_error *err);

/* `row` counts from the shard's first row, and starts a group. */
uint8_t *moe_shard_weights(const moe_shard *s, int layer, int expert, int matrix, int row);

#endif
