/* A guest's side of a job on several hosts: it runs rank 0's steps on a pool of its own. */
#ifndef MOE_RUNTIME_GUEST_STEP_H
#define MOE_RUNTIME_GUEST_STEP_H

#include "base/memory.h"
#include "coordinator/experts/pool.h"

/* The caller sets the first five, and zeros the rest. */
typedef struct {
    const moe_link *link;
    moe_pool *pool; /* launched */
    moe_experts experts;
    int top_k;
    moe_team *team;

    moe_mapping order, answer;
    int32_t *rows, *choices; /* [choice]: in the answer; of the piece under way */
} moe_guest;

/* Receives an order into `room`, once all earlier answers have left. */
moe_status moe_guest_await(const moe_link *link, moe_order *room, size_t bytes, moe_error *err);

moe_status moe_guest_open(moe_guest *g, moe_error *err);
void moe_guest_close(moe_guest *g);

/* Checks the step in g->order. */
moe_status moe_guest_check(const moe_guest *g, moe_error *err);

/* Runs it, and posts the answer. It adds the disk's counts to `report`. */
moe_status moe_guest_step(moe_guest *g, moe_host_report report, moe_error *err);

#endif
