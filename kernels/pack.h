/*
 * The packed layout, which every instruction set reads. It is as large as the rows that it holds.
 *
 * Rows are interleaved in groups of 16, so that a SIMD lane is a row. A group holds its rows' headers, then their
 * blocks in order. A packed block holds word 0 of each row, word 1 of each row and so on, then each row's odd bytes.
 * Missing rows of the last group are zero.
 */
#ifndef MOE_KERNELS_PACK_H
#define MOE_KERNELS_PACK_H

#include "kernels/type.h"

enum { MOE_GROUP_ROWS = 16 };

/* Also the offset of row `rows`, if that starts a group. */
size_t moe_packed_bytes(moe_type type, size_t rows, size_t cols);

/* From rows as GGUF stores them, and back without loss. */
void moe_pack(moe_type type, const void *source, int rows, int cols, void *packed);
void moe_unpack(moe_type type, const void *packed, int rows, int cols, void *source);

/* Unpacks block `index` of four rows, from row `first` (a multiple of 4) of a group, `stride_bytes` apart. */
void moe_unpack_blocks(moe_type type, const void *group, int first, int index, uint8_t *blocks, size_t stride_bytes);

/* One row as GGUF stores it, to floats. */
void moe_dequantise(moe_type type, const void *row, int cols, float *out);

#endif
