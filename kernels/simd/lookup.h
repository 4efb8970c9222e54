/*
 * Codebook look-ups, four to a lane, for AVX-512 and the devices.
 *
 * look_up(book, low, high, first, step): byte j of `low` is the low byte of index j. Its other bits stand in `high`
 * from bit first + j * step, within byte j.
 * digits_of_four(found, j): entry j's digits, one to a byte. digits_of_eight(found, q): half q % 2 of entry q / 2.
 * The bits above a digit are arbitrary.
 */
#ifndef MOE_KERNELS_SIMD_LOOKUP_H
#define MOE_KERNELS_SIMD_LOOKUP_H

#include "kernels/simd/lane_math.h"

typedef struct {
    CONSTANT const uint32_t *entries;
    CONSTANT const uint8_t *planes;
    int size;
} codebook;

#ifdef __AVX512VBMI__

/* Gathers are slow. A byte permute searches 128 entries of one plane for all 64 indices at once. */
typedef struct {
    vu planes[2];
} entries;

INLINE entries look_up(codebook book, vu low, vu high, int first, int step)
{
    /* Hides the address, or the compiler keeps one span's table loads for the next, which spills them all. */
    const __m512i *table = (const __m512i *)book.planes;
    __asm__ volatile("" : "+r"(table));
    __mmask64 upper = _mm512_movepi8_mask((__m512i)low), lower = _knot_mask64(upper);
    entries found;
    MOE_UNROLLED (plane, 2) {
        __m512i pages[8];
        int n = book.size / 256;
        MOE_UNROLLED (page, n) {
            const __m512i *t = table + (plane * n + page) * 4;
            __m512i half_done = _mm512_mask2_permutex2var_epi8(t[0], (__m512i)low, lower, t[1]);
            pages[page] = _mm512_mask2_permutex2var_epi8(t[2], half_done, upper, t[3]);
        }
        MOE_UNROLLED (bit, __builtin_ctz(n)) {
            uint32_t in_each_byte = (1U | 1U << step | 1U << 2 * step | 1U << 3 * step) << (first + bit);
            __mmask64 set = _mm512_test_epi8_mask((__m512i)high, _mm512_set1_epi32((int)in_each_byte));
            MOE_UNROLLED (page, n >> (bit + 1))
                pages[page] = _mm512_mask_blend_epi8(set, pages[2 * page], pages[2 * page + 1]);
        }
        found.planes[plane] = (vu)pages[0];
    }
    return found;
}

/* Byte i of each lane takes the lane's bits from first + i * step. */
INLINE vu spread(vu x, int first, int step)
{
    uint64_t offsets = first * 0x01010101U + step * 0x03020100U;
    return (vu)_mm512_multishift_epi64_epi8(_mm512_set1_epi64((long long)(offsets | (offsets + 0x20202020) << 32)),
                                            (__m512i)x);
}

INLINE vu digits_of_eight(entries found, int q)
{
    return spread(found.planes[q % 2], q / 2 * 8, 2);
}

INLINE vu digits_of_four(entries found, int j)
{
    vu a = found.planes[0], b = found.planes[1], even_bytes = splat_bits(0x00ff00ff);
    return spread(j % 2 ? select_bits(even_bytes, a >> 8, b) : select_bits(even_bytes, a, b << 8), j / 2 * 16, 4);
}

#else

typedef struct {
    vu entry[4];
} entries;

INLINE entries look_up(codebook book, vu low, vu high, int first, int step)
{
    entries found;
    MOE_UNROLLED (j, 4) {
        vu index = (low >> 8 * j & 255) | (high >> (first + j * step) & (book.size / 256 - 1U)) << 8;
        found.entry[j] = gather(book.entries, index);
    }
    return found;
}

INLINE vu digits_of_eight(entries found, int q)
{
    return found.entry[q / 2] >> q % 2 * 4;
}

INLINE vu digits_of_four(entries found, int j)
{
    return found.entry[j];
}

#endif
#endif
