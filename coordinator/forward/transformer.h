/* The mathematics of a whole model, around that of its blocks. */
#ifndef MOE_FORWARD_TRANSFORMER_H
#define MOE_FORWARD_TRANSFORMER_H

#include "coordinator/forward/blocks/block.h"

extern const moe_block_type *const moe_block_types[MOE_BLOCK_KINDS];

/* Adds what a block remembers to `layout`, and returns where it lies. */
moe_cache_place moe_place_block(const moe_model *m, const moe_block *block, moe_kv_type type,
                                const moe_offload *offload, moe_cache_layout *layout);

/* A pass is these three, with the second for each layer in order. They give the residual stream of the first `n_rows`
 * of p->rows, and in the end the normalised state of the rows that want logits. */
moe_buffer moe_embed(moe_pass *p, int n_rows);
moe_buffer moe_run_layer(moe_pass *p, int layer, moe_buffer x);
moe_buffer moe_norm_output(moe_pass *p, moe_buffer x);

/* Fills `logits` from as many rows of that state. Rows that are not finite are noted in `overflow`. */
void moe_unembed(moe_pass *p, moe_buffer logits, moe_buffer state, moe_fault_note overflow);

#endif
