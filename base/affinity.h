/* Which CPUs to run on, and how much of the weights each node takes: a pure function of a machine's description. */
#ifndef MOE_BASE_AFFINITY_H
#define MOE_BASE_AFFINITY_H

#include <stdbool.h>
#include <stdint.h>

enum { MOE_MAX_SEATS = 1024, MOE_MAX_DOMAINS = 64, MOE_ANY_NODE = -1 };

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
    moe_cpu cpus[MOE_MAX_SEATS];
} moe_machine;

/* A place for one running thread. The coordinator's thread and the workers' threads on it take turns. */
typedef struct {
    int cpu;
    int domain;   /* index into moe_seating.domains */
    double share; /* of every matrix's rows */
} moe_seat;

/* The seats of one NUMA node. */
typedef struct {
    int number; /* of the node */
    int node;   /* to bind memory to: the same, or MOE_ANY_NODE on a machine that is only described */
    int first_seat, n_seats;
    double from, to; /* its share of every matrix's rows; see moe_share_rows */
} moe_domain;

typedef struct {
    int n_seats, n_domains;
    bool crowded; /* more seats than CPUs may run, so nobody should spin */
    moe_seat seats[MOE_MAX_SEATS];
    moe_domain domains[MOE_MAX_DOMAINS];
} moe_seating;

/* A thread on each seat. `run` has them all call `task`, and returns when all have finished. */
typedef struct {
    void (*run)(void *threads, void (*task)(void *context, int seat), void *context);
    void *threads;
} moe_crew;

/*
 * Spreads `threads` seats over the nodes: on performance cores first, then on efficiency cores, then on SMT siblings,
 * then doubling up. 0 means one seat for each core that the quota allows. A node's share of the `weight_bytes` follows
 * its seats, as far as its memory reaches.
 */
void moe_seat_threads(const moe_machine *machine, int threads, uint64_t weight_bytes, moe_seating *out);

#endif
