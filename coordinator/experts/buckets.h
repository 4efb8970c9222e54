/* Groups the router's choices into one bucket of tokens for each expert: a parallel counting sort. */
#ifndef MOE_EXPERTS_BUCKETS_H
#define MOE_EXPERTS_BUCKETS_H

#include "coordinator/threads/team.h"
#include "shm/protocol.h"

enum { MOE_MAX_SORT_PARTS = 32 };

typedef struct {
    moe_exchange *x;
    int top_k;
    int32_t *rows;   /* the result, [token * top_k + k]: each choice's row among all buckets */
    int32_t *counts; /* [part][expert], for MOE_MAX_SORT_PARTS parts */
} moe_sorter;

/* `experts` is [token * top_k + k]. A choice of -1 gets no row. Tokens keep their order in a bucket. */
void moe_sort_choices(const moe_sorter *s, const int32_t *experts, int n_tokens, moe_team *team);

#endif
