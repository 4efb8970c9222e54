/* A monotonic clock that all processes share. */
#ifndef MOE_BASE_CLOCK_H
#define MOE_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline uint64_t moe_now_ns(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (uint64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

/* The time `timeout_ms` from now, for a wait on CLOCK_MONOTONIC. */
static inline struct timespec moe_deadline(int timeout_ms)
{
    uint64_t end_ns = moe_now_ns() + timeout_ms * 1000000ULL;
    return (struct timespec){(time_t)(end_ns / 1000000000), (long)(end_ns % 1000000000)};
}

static inline double moe_seconds_since(uint64_t start_ns)
{
    return (double)(moe_now_ns() - start_ns) * 1e-9;
}

#endif
