/* A quick exponential for sums over a whole vocabulary. It uses IEEE basic operations alone, so machines agree. */
#ifndef MOE_SAMPLING_ODDS_H
#define MOE_SAMPLING_ODDS_H

#include <stdint.h>

typedef float moe_float4 __attribute__((vector_size(16)));
typedef uint32_t moe_bits4 __attribute__((vector_size(16)));

/* exp(x) for x <= 0, within 3 ulp. Zero below -64 and for NaN. */
static inline moe_float4 moe_odds4(moe_float4 x)
{
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    moe_bits4 counts = (moe_bits4)(x >= -64.0F);
    x = (moe_float4)((moe_bits4)x & counts);
    moe_float4 shifted = x * 1.44269504F + rounder, n = shifted - rounder;
    moe_float4 r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
    moe_float4 p =
        1.0F + r * (1.0F + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
    moe_float4 power = (moe_float4)(((moe_bits4)shifted + 127) << 23);
    return (moe_float4)((moe_bits4)(p * power) & counts);
}

static inline float moe_odds(float x)
{
    return moe_odds4((moe_float4){x})[0];
}

#endif
