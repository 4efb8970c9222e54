/* Finds the stacks that each byte leads to from a set of stacks. The work counted depends only on that set. */
#ifndef MOE_CHAT_SCHEMA_SUCCESSORS_H
#define MOE_CHAT_SCHEMA_SUCCESSORS_H

#include "coordinator/chat/schema/stacks.h"

/* Where to go on after a byte from `low` to `high`, or after the rule `low`. */
typedef struct {
    moe_frame then;
    int32_t low, high;
} moe_branch;

/* Starts as {0} but for `pool`, and serves for any number of searches. */
typedef struct {
    moe_stack_pool *pool;
    MOE_LIST(moe_frame) reached;
    MOE_LIST(int32_t) cells; /* a hash table of those */
    MOE_LIST(moe_branch) bytes, calls;

    /* The result. */
    bool complete;        /* the text may end here */
    int low, end;         /* no byte outside of this range may follow */
    moe_stacks next[256]; /* by byte, within the range */
} moe_successors;

void moe_successors_free(moe_successors *s);

/* False if the pool has failed. */
bool moe_successors_find(moe_successors *s, moe_stacks from);

#endif
