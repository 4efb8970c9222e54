#ifndef MOE_EXPERTS_PLAN_H
#define MOE_EXPERTS_PLAN_H

#include "shm/protocol.h"

/* Gives each of x->n_workers workers its cores, its node and its share of the rows, and links the threads' chains. */
void moe_plan_workers(const moe_affinity *affinity, moe_exchange *x);

#endif
