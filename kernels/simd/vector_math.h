/* Float routines that the vector and attention kernels share. */
#ifndef MOE_KERNELS_SIMD_VECTOR_MATH_H
#define MOE_KERNELS_SIMD_VECTOR_MATH_H

#include "kernels/simd/lane_math.h"

#include <math.h>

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
    float factor = code_factor(largest);
    for (int i = 0; i < n; i += LANES)
        store_i8(codes + i, rounded_code(load(x + i), factor));
    return largest / 127;
}

#endif
