/* The coordinator's threads, one pinned to each seat. The thread that opens a team is seat 0, and alone calls it. */
#ifndef MOE_THREADS_TEAM_H
#define MOE_THREADS_TEAM_H

#include "base/topology.h"

typedef struct moe_team moe_team;

/* Borrows both. */
moe_status moe_team_open(const moe_topology *topology, const moe_seating *seating, moe_team **out, moe_error *err);

/* Accepts NULL. */
void moe_team_close(moe_team *t);

/* Runs `task` once on every seat, and returns when all have finished. */
void moe_team_run(moe_team *t, void (*task)(void *context, int seat), void *context);

/* Runs `task` for each index below `n`. Threads claim `grain` indices at a time; one grain runs on the caller alone. */
void moe_team_for(moe_team *t, int n, int grain, void (*task)(void *context, int index, int seat), void *context);

/* Runs `task` for each index below counts[domain], in rising order of claims, on the seats of that domain alone. */
void moe_team_for_domains(moe_team *t, const int *counts, void (*task)(void *context, int domain, int index, int seat),
                          void *context);

/*
 * Has each domain `copy` rows into its own memory, so that they cross between nodes once however often they are read.
 * Does nothing and returns false on one domain, and for so few rows that they stay in the caches anyway.
 */
bool moe_team_copy_rows(moe_team *t, int rows, void (*copy)(void *context, int domain, int row), void *context);

/* The team, for modules that cannot include this header. */
moe_crew moe_team_crew(moe_team *t);

#endif
