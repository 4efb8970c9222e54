/* Where the routed experts lie in a model's files: all that a worker knows of a model. */
#ifndef MOE_SHM_SOURCE_H
#define MOE_SHM_SOURCE_H

#include <stdint.h>

enum { MOE_MAX_LAYERS = 1024 };
enum { MOE_GATE, MOE_UP, MOE_DOWN, MOE_EXPERT_MATRICES };

/* Where something starts, row after row. Workers inherit the descriptors. */
typedef struct {
    int32_t fd;
    uint64_t offset;
    uint64_t sums_offset; /* in a pack, where the checksums of its groups of rows start */
} moe_place;

/* A file as it was when it was opened. */
typedef struct {
    int32_t fd;
    uint64_t bytes, changed_ns;
} moe_file;

/* One matrix of each expert in a layer. Every expert has a moe_place of its own for it. */
typedef struct {
    int32_t type; /* a moe_type */
    int32_t rows, cols;
    uint64_t row_bytes;
} moe_expert_source;

typedef struct {
    moe_expert_source matrices[MOE_EXPERT_MATRICES]; /* rows are 0 in a layer without experts */
    int32_t activation;                              /* a moe_activation */
    int32_t has_biases;
    moe_place biases[MOE_DOWN]; /* of gate and up: float[expert][row]. The reduce adds that of down. */
} moe_layer_source;

#endif
