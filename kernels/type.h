/* The tensor types of GGUF files, and their sizes. */
#ifndef MOE_KERNELS_TYPE_H
#define MOE_KERNELS_TYPE_H

#include <stddef.h>
#include <stdint.h>

/* One row for each file in formats/: file, name, GGUF id, weights per block, bytes per block, header bytes per row. */
#define MOE_TYPES(X)                    \
    X(f32, F32, 0, 1, 4, 0)             \
    X(f16, F16, 1, 1, 2, 0)             \
    X(bf16, BF16, 30, 1, 2, 0)          \
    X(q4_0, Q4_0, 2, 32, 18, 0)         \
    X(q4_1, Q4_1, 3, 32, 20, 0)         \
    X(q5_0, Q5_0, 6, 32, 22, 0)         \
    X(q5_1, Q5_1, 7, 32, 24, 0)         \
    X(q8_0, Q8_0, 8, 32, 34, 0)         \
    X(q2_k, Q2_K, 10, 256, 84, 0)       \
    X(q3_k, Q3_K, 11, 256, 110, 0)      \
    X(q4_k, Q4_K, 12, 256, 144, 0)      \
    X(q5_k, Q5_K, 13, 256, 176, 0)      \
    X(q6_k, Q6_K, 14, 256, 210, 0)      \
    X(iq1_s, IQ1_S, 19, 256, 50, 0)     \
    X(iq1_m, IQ1_M, 29, 256, 56, 0)     \
    X(iq2_xxs, IQ2_XXS, 16, 256, 66, 0) \
    X(iq2_xs, IQ2_XS, 17, 256, 74, 0)   \
    X(iq2_s, IQ2_S, 22, 256, 82, 0)     \
    X(iq3_xxs, IQ3_XXS, 18, 256, 98, 0) \
    X(iq3_s, IQ3_S, 21, 256, 110, 0)    \
    X(iq4_nl, IQ4_NL, 20, 32, 18, 0)    \
    X(iq4_xs, IQ4_XS, 23, 256, 136, 0)  \
    X(mxfp4, MXFP4, 39, 32, 17, 0)      \
    X(pq2_0, PQ2_0, 142, 128, 34, 0)

#define MOE_TYPE_ENUMERATOR(file, name, ...) MOE_##name,
typedef enum { MOE_TYPES(MOE_TYPE_ENUMERATOR) MOE_TYPE_COUNT } moe_type;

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
