/*
 * Exact dot products of whole bytes, for integer attention. Each lane holds four signed codes of the cache, and all
 * lanes meet the same four inputs, which are either signed or unsigned. Every instruction set has its own way to be
 * exact for both, and its own form of the inputs:
 *
 *   INPUT_BYTES                            of one input
 *   store_inputs(p, values, is_signed)     writes LANES inputs
 *   spread_codes(codes, is_signed)         readies a vector of codes for any number of inputs
 *   dot_bytes(sum, spread, p, is_signed)   adds their products with the four inputs at `p`
 *   SIGNED_CODE_BIAS                       is added to each code where the inputs are signed
 *   UNSIGNED_INPUT_BIAS                    is added to each unsigned input
 */
#ifndef MOE_KERNELS_SIMD_BYTE_DOTS_H
#define MOE_KERNELS_SIMD_BYTE_DOTS_H

#include "kernels/simd/lanes.h"

#if MOE_LANES == 8 && !defined __AVXVNNI__

/* vpmaddubsw would saturate, so both sides are widened to 16 bits: the even bytes, and then the odd ones. */
enum { INPUT_BYTES = 2, SIGNED_CODE_BIAS = 0, UNSIGNED_INPUT_BIAS = 0 };

typedef struct {
    vu even, odd;
} spread;

INLINE void store_inputs(void *p, vu values, bool is_signed)
{
    (void)is_signed;
    __m128i x = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values), _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storeu_si128(p, _mm_shuffle_epi8(x, _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15)));
}

INLINE spread spread_codes(vu codes, bool is_signed)
{
    (void)is_signed;
    return (spread){(vu)_mm256_srai_epi16(_mm256_slli_epi16((__m256i)codes, 8), 8),
                    (vu)_mm256_srai_epi16((__m256i)codes, 8)};
}

INLINE vu dot_bytes(vu sum, spread codes, const uint8_t *p, bool is_signed)
{
    (void)is_signed;
    return dot_pairs(dot_pairs(sum, codes.even, splat_at(p)), codes.odd, splat_at(p + 4));
}

#else

/* vpdpbusd takes one unsigned side and one signed, as does the plain C. sdot takes two signed ones. */
enum { INPUT_BYTES = 1, SIGNED_CODE_BIAS = LANES == 4 ? 0 : 128, UNSIGNED_INPUT_BIAS = LANES == 4 ? -128 : 0 };

typedef vu spread;

INLINE void store_inputs(void *p, vu values, bool is_signed)
{
    values += is_signed ? 0 : (uint32_t)UNSIGNED_INPUT_BIAS;
    store_i8(p, LANES == 8 && !is_signed ? (vu)((vi)(values << 24) >> 24) : values); /* AVX2 narrows with saturation */
}

INLINE spread spread_codes(vu codes, bool is_signed)
{
    return is_signed && SIGNED_CODE_BIAS != 0 ? codes ^ 0x80808080 : codes;
}

INLINE vu dot_bytes(vu sum, spread codes, const uint8_t *p, bool is_signed)
{
    return is_signed ? dot_step(sum, codes, splat_at(p), true) : dot_step(sum, splat_at(p), codes, true);
}

#endif

#endif
