#ifndef MOE_BASE_NUMBERS_H
#define MOE_BASE_NUMBERS_H

#include <stddef.h>
#include <stdint.h>

static inline int64_t moe_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t moe_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline size_t moe_round_up(size_t n, size_t unit)
{
    return (n + unit - 1) / unit * unit;
}

#endif
