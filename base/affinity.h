/* Which CPUs to run on, and how much of the weights each node takes: a pure function of a machine's description. */
#ifndef MOE_BASE_AFFINITY_H
#define MOE_BASE_AFFINITY_H

#include <stdbool.h>
#include <stdint.h>

enum { MOE_MAX_CORES = 1024, MOE_MAX_NODES = 64, MOE_ANY_NODE = -1 };

typedef struct {
    int cpu;             /* as the kernel numbers them */
    int node;            /* the nearest with memory */
    uint64_t node_bytes; /* 0 if unknown */
    int sibling;         /* 0 for the first usable CPU of a core */
    bool slow;           /* an efficiency core */
} moe_cpu;

typedef struct {
    int n_cpus, quota;
    bool real; /* rather than only described */
    moe_cpu cpus[MOE_MAX_CORES];
} moe_machine;

/* A place for one running thread. The coordinator's thread and the workers' threads on it take turns. */
typedef struct {
    int cpu;
    int node;     /* index into moe_affinity.nodes */
    double share; /* of every matrix's rows */
} moe_core;

/* The cores of one NUMA node. */
typedef struct {
    int number;  /* as the kernel numbers them */
    int bind_to; /* for moe_bind: the same, or MOE_ANY_NODE on a machine that is only described */
    int first_core, n_cores;
    double from, to; /* its share of every matrix's rows; see moe_share_rows */
} moe_node;

typedef struct {
    int n_cores, n_nodes;
    bool oversubscribed; /* more cores than CPUs may run, so nobody should spin */
    moe_core cores[MOE_MAX_CORES];
    moe_node nodes[MOE_MAX_NODES];
} moe_affinity;

/*
 * Spreads `threads` cores over the nodes: on performance cores first, then on efficiency cores, then on SMT siblings,
 * then doubling up. 0 means one core for each core that the quota allows. A node's share of the `weight_bytes` follows
 * its cores, as far as its memory reaches.
 */
void moe_plan_affinity(const moe_machine *machine, int threads, uint64_t weight_bytes, moe_affinity *out);

#endif
