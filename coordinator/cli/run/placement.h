/* Describes where a runtime puts things. */
#ifndef MOE_CLI_RUN_PLACEMENT_H
#define MOE_CLI_RUN_PLACEMENT_H

#include "coordinator/runtime/runtime.h"

#include <jansson.h>
#include <stdio.h>

/* A worker's "node" (null if it spans several), "cpus" and "bytes". */
json_t *moe_worker_json(const moe_placement *p, int worker);

/* The node and the CPUs of such an object, as in "node 1, CPUs 8-15,24". */
void moe_print_cores(FILE *out, const json_t *worker);

/* A host's "name", "threads", "workers", "first_expert", "experts", "bytes" and "resident_share". */
json_t *moe_host_json(const moe_placement *p, int rank);

/* The same, on a line for each. */
void moe_print_hosts(FILE *out, const moe_placement *p);

/* One line that says what is resident. */
void moe_print_resident_share(FILE *out, const moe_placement *p);

#endif
