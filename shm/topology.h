/* Which CPUs to run on. */
#ifndef MOE_SHM_TOPOLOGY_H
#define MOE_SHM_TOPOLOGY_H

#include "shm/error.h"

#include <stdbool.h>

enum { MOE_MAX_SEATS = 1024, MOE_MAX_DOMAINS = 64 };

/* A place for one running thread. The coordinator's thread and the workers' threads on it take turns. */
typedef struct {
    int cpu;    /* as the kernel numbers them */
    int domain; /* index into moe_seating.domains */
} moe_seat;

/* The seats of one NUMA node. */
typedef struct {
    int node; /* MOE_ANY_NODE where memory cannot be bound, as in a simulated topology */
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

typedef struct moe_topology moe_topology;

moe_status moe_topology_open(moe_topology **out, moe_error *err);

/* Accepts NULL. Gives the calling thread back the CPUs that it had at moe_topology_open. */
void moe_topology_close(moe_topology *t);

/*
 * Spreads `threads` seats over the nodes: on physical cores first, then on their SMT siblings, then doubling up.
 * 0 means one seat for each physical core that affinity and the cgroup quota allow.
 */
void moe_topology_seat(const moe_topology *t, int threads, moe_seating *out);

/* Pins the calling thread. Where that is forbidden the thread floats, which costs only speed. Thread-safe. */
void moe_topology_pin(const moe_topology *t, int cpu);

#endif
