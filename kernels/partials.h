/* Attention's partial results, which are the same for both types of cache. */
#ifndef MOE_KERNELS_PARTIALS_H
#define MOE_KERNELS_PARTIALS_H

#include "kernels/attention.h"
#include "kernels/simd/vector_math.h"

enum { PARTIAL_MAX = MOE_MAX_HEAD + 16 };

static inline void fold(int head, float *left, const float *right)
{
    int padded = moe_padded_head(head);
    bool right_leads = right[padded] > left[padded];
    const float *high = right_leads ? right : left, *low = right_leads ? left : right;
    vf shrink = exponential(splat(low[padded] - high[padded]));
    for (int i = 0; i < padded; i += LANES)
        store(left + i, fused(load(low + i), shrink, load(high + i)));
    left[padded + 1] = fmaf(low[padded + 1], shrink[0], high[padded + 1]);
    left[padded] = high[padded];
}

/* What the output is to be multiplied by, at the end. */
INLINE float normaliser(int head, const float *partial, float sink)
{
    float max = partial[moe_padded_head(head)], sum = partial[moe_padded_head(head) + 1];
    float shrink = exponential(splat(-fabsf(max - sink)))[0];
    return sink > max ? shrink / fmaf(sum, shrink, 1) : 1 / (sum + shrink);
}

INLINE void store_scaled(const float *x, int n, float factor, float *out)
{
    for (int i = 0; i < n; i += LANES)
        store_some(out + i, n - i, load_some(x + i, n - i, 0) * factor);
}

#endif
