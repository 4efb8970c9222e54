/*
 * Vectors in which a row takes a pair of lanes, which is eight weights, for AVX2 and NEON. A vector with a lane for
 * each row becomes two such halves. Rows are dealt to the halves two by two, so that no shuffle crosses 128 bits.
 *
 *   zip_lanes(a, b, half)        each row's lane of `a`, then its lane of `b`
 *   zip_bytes(a, b, half)        the same bytes, from `a` and `b` in turn
 *   unzip_lanes(halves, second)  the reverse of zip_lanes: `a`, or `b` if `second`
 *   pick_bytes(x, from)          each byte becomes byte `from` of the same 128 bits of `x`
 *   load_pairs(table, at)        pair k becomes table[at[k]]
 *   load_lanes(table, at)        lane k becomes table[at[k]]
 *   negated(x, signs, bit)       negates each byte whose byte of `signs` has `bit` set; their bit 0 must be set
 *   dot_signed(part, levels, signs, bit, inputs)      dot_step with negated(levels, signs, bit)
 *
 * The loads are ordinary ones: vpgatherdd is very slow on Intel with the Downfall microcode.
 */
#ifndef MOE_KERNELS_SIMD_LANE_PAIRS_H
#define MOE_KERNELS_SIMD_LANE_PAIRS_H

#include "kernels/simd/lanes.h"

enum { HALF_ROWS = LANES / 2 };

typedef uint64_t lane_pairs __attribute__((vector_size(4 * MOE_LANES)));

INLINE int row_of_pair(int half, int pair)
{
    return pair / 2 * 4 + half * 2 + pair % 2;
}

/* The 64 bits at `p`, in every pair. */
INLINE vu splat_pair_at(const void *p)
{
    uint64_t x;
    memcpy(&x, p, sizeof x);
    return (vu)(x | (lane_pairs){0});
}

#if MOE_LANES == 8

INLINE vu zip_lanes(vu a, vu b, int half)
{
    return (vu)(half ? _mm256_unpackhi_epi32((__m256i)a, (__m256i)b) : _mm256_unpacklo_epi32((__m256i)a, (__m256i)b));
}

INLINE vu zip_bytes(vu a, vu b, int half)
{
    return (vu)(half ? _mm256_unpackhi_epi8((__m256i)a, (__m256i)b) : _mm256_unpacklo_epi8((__m256i)a, (__m256i)b));
}

INLINE vu unzip_lanes(const vu halves[2], bool second)
{
    vf a = (vf)halves[0], b = (vf)halves[1];
    return (vu)(second ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_shuffle_ps(a, b, 0x88));
}

INLINE vu pick_bytes(vu x, vu from)
{
    return (vu)_mm256_shuffle_epi8((__m256i)x, (__m256i)from);
}

INLINE vu load_pairs(const uint64_t *table, const size_t at[HALF_ROWS])
{
    __m128i two[2];
    MOE_UNROLLED (i, 2) {
        __m128 first = (__m128)_mm_loadu_si64(table + at[2 * i]);
        two[i] = (__m128i)_mm_loadh_pi(first, (const __m64 *)(table + at[2 * i + 1]));
    }
    return (vu)_mm256_set_m128i(two[1], two[0]);
}

INLINE vu load_lanes(const uint32_t *table, const size_t at[LANES])
{
    __m128 four[2]; /* vinsertps, since vpinsrd is slower on AMD */
    MOE_UNROLLED (i, 2) {
        float lanes[4];
        MOE_UNROLLED (k, 4)
            memcpy(&lanes[k], table + at[4 * i + k], sizeof *lanes);
        four[i] = _mm_set_ss(lanes[0]);
        MOE_UNROLLED (k, 3)
            four[i][k + 1] = lanes[k + 1];
    }
    return (vu)_mm256_set_m128(four[1], four[0]);
}

/* vpsignb gives zero for a sign byte of zero, which bit 0 rules out. */
INLINE vu negated(vu x, vu signs, int bit)
{
    return (vu)_mm256_sign_epi8((__m256i)x, (__m256i)(signs << (7 - bit)));
}

/* The weights must be unsigned, so the inputs take the signs. */
INLINE vu dot_signed(vu part, vu levels, vu signs, int bit, vu inputs)
{
    return dot_step(part, levels, negated(inputs, signs, bit), false);
}

#else

INLINE vu zip_lanes(vu a, vu b, int half)
{
    return half ? vzip2q_u32(a, b) : vzip1q_u32(a, b);
}

INLINE vu zip_bytes(vu a, vu b, int half)
{
    return (vu)(half ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b) : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
}

INLINE vu unzip_lanes(const vu halves[2], bool second)
{
    return second ? vuzp2q_u32(halves[0], halves[1]) : vuzp1q_u32(halves[0], halves[1]);
}

INLINE vu pick_bytes(vu x, vu from)
{
    return (vu)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)from);
}

INLINE vu load_pairs(const uint64_t *table, const size_t at[HALF_ROWS])
{
    return (vu)vcombine_u64(vld1_u64(table + at[0]), vld1_u64(table + at[1]));
}

INLINE vu load_lanes(const uint32_t *table, const size_t at[LANES])
{
    return (vu){table[at[0]], table[at[1]], table[at[2]], table[at[3]]};
}

INLINE vu negated(vu x, vu signs, int bit)
{
    uint8x16_t minus = vtstq_u8((uint8x16_t)signs, vdupq_n_u8(1 << bit));
    return (vu)(((uint8x16_t)x ^ minus) - minus);
}

INLINE vu dot_signed(vu part, vu levels, vu signs, int bit, vu inputs)
{
    return dot_step(part, negated(levels, signs, bit), inputs, false);
}

#endif

INLINE vu add_bytes(vu a, vu b)
{
    typedef uint8_t bytes __attribute__((vector_size(4 * MOE_LANES)));
    return (vu)((bytes)a + (bytes)b);
}

/* Byte i of each lane becomes the byte of that lane which byte i of `from` names. */
INLINE vu pick_in_lanes(vu x, uint32_t from)
{
    vu lane_starts;
    MOE_UNROLLED (lane, LANES)
        lane_starts[lane] = lane % 4 * 0x04040404U;
    return pick_bytes(x, lane_starts + from);
}

/* dot_scale of one half's scales, which are below 256, in both lanes of their pairs. */
INLINE vu pair_scale(vu scale, int half)
{
#if MOE_LANES == 8 && !defined(__AVXVNNI__)
    vu from; /* in one shuffle */
    MOE_UNROLLED (lane, LANES)
        from[lane] = row_of_pair(half, lane / 2) % 4 * 0x00040004U | 0x80008000;
    return pick_bytes(scale, from);
#else
    return dot_scale(zip_lanes(scale, scale, half));
#endif
}

#endif
