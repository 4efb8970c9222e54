/* The one way in which threads and processes wait for each other: batons, barriers and dispatch are all events. */
#ifndef MOE_SHM_EVENT_H
#define MOE_SHM_EVENT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Counts posts. Starts as zeros, and may lie in shared memory. What a thread wrote before a post, its awaiters see. */
typedef struct {
    _Alignas(64) _Atomic uint32_t count;
    _Atomic uint32_t sleepers;
} moe_event;

/* For the body of a loop that polls. */
static inline void moe_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

void moe_event_post(moe_event *e);

/*
 * Waits until the count has reached `epoch`, modulo 2^32. `spin` polls for a while first, which is right only if the
 * awaited thread has a core of its own. Returns false if `*aborted` (which may be NULL) is set: set it, then post.
 */
bool moe_event_await(moe_event *e, uint32_t epoch, bool spin, const _Atomic uint32_t *aborted);

/* Finds the last of a group to arrive, so that it alone need touch another node's cache line. Starts as zeros. */
typedef struct {
    _Alignas(64) _Atomic uint32_t arrived;
} moe_tally;

/*
 * True for the last of `n` arrivals, which sees all that the others wrote before theirs. Nobody may arrive again until
 * an event that the last one posts has let it.
 */
bool moe_tally_arrive(moe_tally *t, int n);

#endif
