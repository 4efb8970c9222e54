/* A fixed rotation that spreads a vector's outliers over all its dimensions, so that one scale can serve them. */
#ifndef MOE_KERNELS_SIMD_HADAMARD_H
#define MOE_KERNELS_SIMD_HADAMARD_H

#include "kernels/simd/int_attention_math.h"

typedef float four_floats __attribute__((vector_size(16), aligned(4)));

INLINE void scramble_signs(float *x, int width)
{
    static const uint32_t offsets[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int i = 0; i < width; i += LANES)
        store(x + i, scrambled(load(x + i), load_bits(offsets) + (uint32_t)i));
}

/* Sylvester's matrix, without normalising: doing it twice multiplies by the block. `width` is a multiple of 32. Each
 * sum is a butterfly of two values, so the width of the vectors changes no bit. */
INLINE void hadamard(float *x, int width)
{
    for (four_floats *v = (four_floats *)x; v < (four_floats *)(x + width); v++) {
        *v = __builtin_shufflevector(*v, *v, 1, 0, 3, 2) + *v * (four_floats){1, -1, 1, -1};
        *v = __builtin_shufflevector(*v, *v, 2, 3, 0, 1) + *v * (four_floats){1, 1, -1, -1};
    }
    for (int half = 4; half < hadamard_block(width); half *= 2) {
        for (float *low = x, *high = x + half; low < x + width; low += 2 * half, high += 2 * half) {
            for (int i = 0; half < LANES && i < half; i += 4) {
                four_floats a = *(four_floats *)(low + i), b = *(four_floats *)(high + i);
                *(four_floats *)(low + i) = a + b;
                *(four_floats *)(high + i) = a - b;
            }
            for (int i = 0; half >= LANES && i < half; i += LANES) {
                vf a = load(low + i), b = load(high + i);
                store(low + i, a + b);
                store(high + i, a - b);
            }
        }
    }
}

#endif
