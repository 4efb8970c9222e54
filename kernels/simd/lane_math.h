/* Float routines that take each lane by itself. The CPU and a device run the same text, and so the same steps. */
#ifndef MOE_KERNELS_SIMD_LANE_MATH_H
#define MOE_KERNELS_SIMD_LANE_MATH_H

#include "kernels/simd/activation.h"
#ifndef MOE_GPU /* a device's program has included its own lanes */
#include "kernels/simd/lanes.h"
#endif

/* Adding this rounds a float below 2^22 to an integer, ties to even, and leaves that integer in the low bits. */
#define ROUNDER 0x1.8p23F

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
    vf power = as_floats((as_bits(shifted) + 127) << 23);
    return as_floats(as_bits(p * power) & ~mask_of(x < -64.0F));
}

/* NaN stays NaN. */
INLINE vf at_most(vf x, float limit)
{
    return as_floats(select_bits(mask_of(x > limit), as_bits(splat(limit)), as_bits(x)));
}

INLINE vf times_sigmoid(vf factor, vf x)
{
    return factor / (1.0F + exponential(at_most(-x, 64)));
}

INLINE vf activated(moe_activation kind, vf g, vf u)
{
    if (kind == MOE_SWIGLU) {
        g = times_sigmoid(g, g);
    } else if (kind == MOE_CLAMPED_SWIGLU) {
        g = at_most(g, 7);
        g = times_sigmoid(g, g * 1.702F);
        u = 1.0F - at_most(-at_most(u, 7), 7);
    } else if (kind == MOE_GEGLU) { /* (1 + tanh z) / 2 is sigmoid(2 z) */
        g = times_sigmoid(g, fused(g * g, splat(0.044715F), splat(1)) * g * 1.59576912F);
    } else {
        g = times_sigmoid(splat(1), g);
    }
    return g * u;
}

INLINE vf soft_capped(vf x, float cap)
{
    return times_sigmoid(splat(2 * cap), x * (2 / cap)) - cap;
}

/* What turns the values of a block into codes, given the largest magnitude among them. */
INLINE float code_factor(float largest)
{
    return largest > 0x1p-120F ? 127 / largest : 0;
}

INLINE vu rounded_code(vf x, float factor)
{
    return as_bits(fused(x, splat(factor), splat(ROUNDER))) - as_bits(splat(ROUNDER));
}

#endif
