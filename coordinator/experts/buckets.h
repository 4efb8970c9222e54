/* Groups the router's choices into one bucket of tokens for each expert. A counting sort takes less than a dispatch. */
#ifndef MOE_EXPERTS_BUCKETS_H
#define MOE_EXPERTS_BUCKETS_H

#include "shm/protocol.h"

typedef struct {
    moe_exchange *x;
    int top_k;
    int32_t *rows;   /* the result, [token * top_k + k]: each choice's row among all buckets */
    int32_t *counts; /* [expert] */
} moe_sorter;

/* `experts` is [token * top_k + k]. A choice of -1 gets no row. Tokens keep their order in a bucket. */
void moe_sort_choices(const moe_sorter *s, const int32_t *experts, int n_tokens);

#endif
