/* The float steps of integer attention that take each lane by itself. The CPU and a device run the same text. */
#ifndef MOE_KERNELS_SIMD_INT_ATTENTION_MATH_H
#define MOE_KERNELS_SIMD_INT_ATTENTION_MATH_H

#include "kernels/simd/lane_math.h"

/* Vectors are rotated in blocks of the largest power of two that divides their width. */
INLINE int hadamard_block(int width)
{
    return width & -width;
}

/* Some dimensions change sign first, or the rotation would turn a vector of equal elements into a single outlier. */
INLINE vf scrambled(vf x, vu dimension)
{
    vu hash = (dimension + 1) * 0x9e3779b1;
    return as_floats(as_bits(x) ^ ((hash ^ hash >> 15) * 0x85ebca6b & 0x80000000));
}

/* The softmax's weight of a score, within 1.1e-4, which is far below its rounding. `counts` is clear where the weight
 * is negligible, and then the result means nothing. */
INLINE vf rough_weight(vf score, float top, vu *counts)
{
    vf x = (score - top) * 1.44269504F, shifted = x + (ROUNDER + 127), r = x - (shifted - (ROUNDER + 127));
    vf p = fused(fused(fused(r, splat(0.0550089F), splat(0.2422110F)), r, splat(0.6932829F)), r, splat(1));
    *counts = ~mask_of(x < -40.0F);
    return p * as_floats(as_bits(shifted) << 23);
}

/* What turns the weights of a chunk into codes, and those back into weights, given the largest. */
INLINE float weight_factor(float largest)
{
    return largest > 0x1p-110F ? 255 / largest : 0;
}

INLINE float weight_scale(float largest)
{
    return largest * (1.0F / 255);
}

#endif
