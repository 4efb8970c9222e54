/* One lane in plain C. Matmuls have a reference of their own, so the primitives that only they use are absent. */
#include "kernels/simd/half.h"

#include <math.h>

enum { ATTENTION_ROWS = 4 };

INLINE vf fused(vf a, vf b, vf c)
{
    return (vf){fmaf(a[0], b[0], c[0])};
}
INLINE vf larger(vf a, vf b)
{
    return a[0] > b[0] ? a : b;
}
INLINE vu larger_bits(vu a, vu b)
{
    return a[0] > b[0] ? a : b;
}
INLINE float lane_sum(vf x)
{
    return x[0];
}
INLINE float lane_max(vf x)
{
    return x[0];
}
INLINE uint32_t lane_max_bits(vu x)
{
    return x[0];
}
INLINE vf load_halves(const void *p)
{
    return (vf){moe_half_to_float(*(const uint16_t *)p)};
}
INLINE vu load_i8(const void *p)
{
    return (vu)(vi){*(const int8_t *)p};
}
INLINE void store_halves(void *p, vf x)
{
    *(uint16_t *)p = moe_float_to_half(x[0]);
}
INLINE void store_i8(void *p, vu x)
{
    *(uint8_t *)p = (uint8_t)x[0];
}

INLINE vu dot_step(vu part, vu codes, vu inputs, bool wide)
{
    (void)wide;
    for (int shift = 0; shift < 32; shift += 8)
        part[0] += (uint32_t)((uint8_t)(codes[0] >> shift) * (int8_t)(inputs[0] >> shift));
    return part;
}
