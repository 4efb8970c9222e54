#ifndef MOE_BASE_NUMBERS_H
#define MOE_BASE_NUMBERS_H

#include <stdint.h>

static inline int64_t moe_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t moe_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
