/* The tensor types of GGUF files, and their sizes. */
#ifndef MOE_KERNELS_TYPE_H
#define MOE_KERNELS_TYPE_H

#include "kernels/type_list.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name;
    uint32_t gguf_id;
    int block_weights;
    int block_bytes;
    int row_header_bytes; /* stands before a row's first block */
} moe_type_info;

extern const moe_type_info moe_types[MOE_TYPE_COUNT];

/* The type with this GGUF id, or MOE_TYPE_COUNT if there is none. */
moe_type moe_type_from_gguf(uint32_t gguf_id);

/* Bytes in a row of `cols` weights, a multiple of the type's block. */
size_t moe_type_row_bytes(moe_type type, size_t cols);

#endif
