/*
 * Runs the program's threads as coroutines, as if each had a core. A thread's clock is the work that it has been
 * charged, or that it has waited for. At each claim and each signal the thread with the earliest clock goes first, so
 * work is shared out as among cores of equal speed, and the same way in every run.
 */
#ifndef MOE_COUNTER_SIMULATION_H
#define MOE_COUNTER_SIMULATION_H

#include "coordinator/threads/team.h"

/* Begins a function that other files call in place of `name`, which is still there as real_NAME. */
#define WRAP(result, name, ...)                               \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name); \
    result wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name); \
    result wrap_##name(__VA_ARGS__)

/* The calling thread's clock, in multiply-adds. */
double simulated_clock(void);
void charge(double macs);

/* The dispatches of the team so far, and the points within them at which some threads have waited for all. */
extern int fork_joins, barriers;

/* costs.c: the multiply-adds that a core does in a nanosecond. It converts the cost of all other work. */
extern double macs_per_ns;

/* costs.c: the `run` of moe_sampling_threads, with a `sampling` as its context. */
typedef struct {
    moe_team *team;
    int vocab;
} sampling;
void scan_vocabulary(void *context, int n, void (*task)(void *job, int index, int core), void *job);

#endif
