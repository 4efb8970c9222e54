/* The machine, as hwloc sees it. */
#ifndef MOE_BASE_TOPOLOGY_H
#define MOE_BASE_TOPOLOGY_H

#include "base/affinity.h"
#include "base/error.h"

typedef struct moe_topology moe_topology;

moe_status moe_topology_open(moe_topology **out, moe_error *err);

/* Accepts NULL. Gives the calling thread back the CPUs that it had at moe_topology_open. */
void moe_topology_close(moe_topology *t);

/* The CPUs that affinity and the cpuset allow, and the quota. */
void moe_topology_describe(const moe_topology *t, moe_machine *out);

/* Pins the calling thread. Where that is forbidden the thread floats, which costs only speed. Thread-safe. */
void moe_topology_pin(const moe_topology *t, int cpu);

#endif
