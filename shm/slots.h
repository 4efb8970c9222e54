/*
 * How a worker's expert cache is cut into slots. The worker fills them, and the coordinator budgets for them.
 *
 * A slot holds the worker's rows of half an expert: gate and up, or down. They are used on opposite sides of the
 * barrier, so each is read and evicted alone. Slots of one half and size form a class, which is contiguous in memory.
 */
#ifndef MOE_SHM_SLOTS_H
#define MOE_SHM_SLOTS_H

#include "shm/claim.h"
#include "shm/source.h"

#include <stddef.h>

enum { MOE_FIRST_HALF, MOE_SECOND_HALF, MOE_HALVES };

/* Direct reads start and end on multiples of this. */
enum { MOE_READ_ALIGNMENT = 4096 };

/* A worker's part of every expert matrix: the output rows from fraction `from` to fraction `to`. */
typedef struct {
    double from, to;
} moe_portion;

typedef struct {
    int half;
    int first_slot, n_slots; /* one for each expert of each layer in the class */
    size_t offset, slot_bytes;
} moe_slot_class;

typedef struct {
    int n_classes, n_slots;
    size_t bytes;
    int16_t class_of[MOE_MAX_LAYERS][MOE_HALVES]; /* -1 where the worker has no rows */
    moe_slot_class classes[MOE_MAX_LAYERS * MOE_HALVES];
} moe_slot_layout;

/* A shard's segment is its slots, and then a label for each. */
static inline size_t moe_segment_bytes(const moe_slot_layout *layout)
{
    return layout->bytes + layout->n_slots * sizeof(int32_t);
}

/* Gate and up get the same rows, since the activation combines them row by row. */
moe_row_share moe_portion_rows(moe_portion p, const moe_layer_source *layers, int layer, int matrix);

/* What `rows` of a matrix take in a slot: enough for a direct read from any offset, and for them packed. */
size_t moe_region_bytes(const moe_expert_source *m, int rows);

void moe_lay_out_slots(moe_portion p, const moe_layer_source *layers, int n_layers, int n_experts,
                       moe_slot_layout *out);

/* The slots that may be used when `share` of the experts is resident. There are a few even at 0. */
int moe_usable_slots(const moe_slot_class *c, double share);
uint64_t moe_usable_bytes(const moe_slot_layout *layout, double share);

#endif
