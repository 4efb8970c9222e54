/* Float routines that the vector and attention kernels share. */
#ifndef MOE_KERNELS_SIMD_VECTOR_MATH_H
#define MOE_KERNELS_SIMD_VECTOR_MATH_H

#include "kernels/simd/lanes.h"

#include <math.h>

/* Adding this rounds a float below 2^22 to an integer, ties to even, and leaves that integer in the low bits. */
#define ROUNDER 0x1.8p23F

/* A sum along a vector: element i goes to virtual lane i % 16, whatever the real width is. */
typedef struct {
    vf lanes[16 / LANES];
} wide_sum;

INLINE float wide_total(wide_sum sum)
{
    for (int half = 8 / LANES; half; half /= 2)
        for (int i = 0; i < half; i++)
            sum.lanes[i] += sum.lanes[i + half];
    return lane_sum(sum.lanes[0]);
}

/* For x <= 88, within 2 ulp. Zero below -64, which keeps slow subnormals out of the products that follow. */
INLINE vf exponential(vf x)
{
    vf shifted = fused(x, splat(1.44269504F), splat(ROUNDER)), n = shifted - ROUNDER;
    vf r = fused(n, splat(-0x1.7f7d1cp-20F), fused(n, splat(-0x1.62e4p-1F), x));
    vf p = fused(r, splat(1.0F / 720), splat(1.0F / 120));
    p = fused(p, r, splat(1.0F / 24));
    p = fused(p, r, splat(1.0F / 6));
    p = fused(p, r, splat(0.5F));
    p = fused(p, r, splat(1));
    p = fused(p, r, splat(1));
    vf power = (vf)(((vu)shifted + 127) << 23);
    return (vf)((vu)(p * power) & ~(vu)(x < -64.0F));
}

/* NaN stays NaN. */
INLINE vf at_most(vf x, float limit)
{
    return (vf)select_bits((vu)(x > limit), (vu)splat(limit), (vu)x);
}

INLINE vf times_sigmoid(vf factor, vf x)
{
    return factor / (1.0F + exponential(at_most(-x, 64)));
}

/* Replaces x by exp(x - max), and gives the maximum and the sum. */
INLINE void exponentiate(float *x, int n, float *max, float *sum)
{
    vf top = splat(-INFINITY);
    for (int i = 0; i < n; i += LANES)
        top = larger(top, load_some(x + i, n - i, -INFINITY));
    float highest = lane_max(top);
    wide_sum total = {0};
    for (int i = 0; i < n; i += 16) {
        MOE_UNROLLED (j, 16 / LANES) {
            int at = i + j * LANES;
            vf e = exponential(load_some(x + at, n - at, -INFINITY) - highest);
            store_some(x + at, n - at, e);
            total.lanes[j] += e;
        }
    }
    *max = highest;
    *sum = wide_total(total);
}

/* Writes `n` codes (a multiple of 32) and returns their scale. The scale of a block with a NaN is NaN. */
INLINE float quantise_block(const float *x, int n, int8_t *codes)
{
    vu top = {0};
    for (int i = 0; i < n; i += LANES)
        top = larger_bits(top, load_bits(x + i) & 0x7fffffff);
    float largest = ((vf)splat_bits(lane_max_bits(top)))[0];
    float inverse = largest > 0x1p-120F ? 127 / largest : 0;
    for (int i = 0; i < n; i += LANES)
        store_i8(codes + i, (vu)fused(load(x + i), splat(inverse), splat(ROUNDER)) - (vu)splat(ROUNDER));
    return largest / 127;
}

#endif
