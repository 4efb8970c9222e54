/* The coordinator's thread pool, one pinned to each core. The thread that opens it runs core 0, and alone calls it. */
#ifndef MOE_THREADS_TEAM_H
#define MOE_THREADS_TEAM_H

#include "base/topology.h"

typedef struct moe_team moe_team;

/* Borrows both. */
moe_status moe_team_open(const moe_topology *topology, const moe_affinity *affinity, moe_team **out, moe_error *err);

/* Accepts NULL. */
void moe_team_close(moe_team *t);

/* Runs `task` once on every core, and returns when all have finished. */
void moe_team_run(moe_team *t, void (*task)(void *context, int core), void *context);

/* Runs `task` for each index below `n`. Threads claim `grain` indices at a time; one grain runs on the caller alone. */
void moe_team_for(moe_team *t, int n, int grain, void (*task)(void *context, int index, int core), void *context);

/* Runs `task` for each index below counts[node], in rising order of claims, on the cores of that node alone. */
void moe_team_for_nodes(moe_team *t, const int *counts, void (*task)(void *context, int node, int index, int core),
                        void *context);

/*
 * Has each node `copy` rows into its own memory, so that they cross between nodes once however often they are read.
 * Does nothing and returns false on one node, and for so few rows that they stay in the caches anyway.
 */
bool moe_team_copy_rows(moe_team *t, int rows, void (*copy)(void *context, int node, int row, int core), void *context);

#endif
