/* IEEE half precision in portable C, with the results of the F16C and Arm instructions. */
#ifndef MOE_KERNELS_SIMD_HALF_H
#define MOE_KERNELS_SIMD_HALF_H

#include <stdint.h>

static inline float moe_float_from_bits(uint32_t bits)
{
    return (union {
               uint32_t u;
               float f;
           }){.u = bits}
        .f;
}

static inline uint32_t moe_float_bits(float value)
{
    return (union {
               float f;
               uint32_t u;
           }){.f = value}
        .u;
}

static inline float moe_half_to_float(uint16_t half)
{
    uint32_t sign = (half & 0x8000U) << 16, rest = half & 0x7fffU;
    if (rest >= 0x7c00)
        return moe_float_from_bits(sign | 0x7f800000 | rest << 13);
    if (rest < 0x400)
        return moe_float_from_bits(sign | moe_float_bits((float)rest * 0x1p-24F));
    return moe_float_from_bits(sign | ((rest << 13) + ((127 - 15) << 23)));
}

/* Rounds to nearest, ties to even. */
static inline uint16_t moe_float_to_half(float value)
{
    uint32_t sign = moe_float_bits(value) >> 16 & 0x8000, rest = moe_float_bits(value) & 0x7fffffff;
    if (rest > 0x7f800000)
        return sign | 0x7e00;
    if (rest >= moe_float_bits(65520))
        return sign | 0x7c00;
    if (rest < moe_float_bits(0x1p-14F)) /* adding 0.5 leaves the rounded subnormal in the low bits */
        return sign | (moe_float_bits(moe_float_from_bits(rest) + 0.5F) & 0x7ff);
    return sign | (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

#endif
