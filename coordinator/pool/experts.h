/* A model's routed experts, as the pool and the pack know them. */
#ifndef MOE_POOL_EXPERTS_H
#define MOE_POOL_EXPERTS_H

#include "shm/source.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *path;      /* of the model */
    const moe_file *files; /* every one that a moe_place names */
    int n_files;
    const moe_layer_source *layers;
    const moe_place *places; /* [layer][expert][matrix] */
    int n_layers, n_experts;
} moe_experts;

/* What the router has chosen in one layer. */
typedef struct {
    int layer, n_tokens;
    const int32_t *experts; /* [token * top_k + rank]; -1 is skipped */
    bool copied;            /* every domain has a copy of every input */
    int hint_layer, n_hints;
    const int32_t *hints; /* different experts that the next step may need, the likeliest first */
} moe_step;

static inline size_t moe_count_places(const moe_experts *e)
{
    return (size_t)e->n_layers * e->n_experts * MOE_EXPERT_MATRICES;
}

static inline const moe_expert_source *moe_source_at(const moe_experts *e, size_t place)
{
    return &e->layers[place / MOE_EXPERT_MATRICES / e->n_experts].matrices[place % MOE_EXPERT_MATRICES];
}

#endif
