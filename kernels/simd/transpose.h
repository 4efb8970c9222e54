/* Transposes squares of bytes or halves, with the interleaving shuffles that every instruction set has. */
#ifndef MOE_KERNELS_SIMD_TRANSPOSE_H
#define MOE_KERNELS_SIMD_TRANSPOSE_H

#include "kernels/simd/lanes.h"

typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

INLINE sixteen_bytes interleave(int size, bool upper, sixteen_bytes a, sixteen_bytes b)
{
    if (size == 2)
        return upper ? __builtin_shufflevector(a, b, 8, 9, 24, 25, 10, 11, 26, 27, 12, 13, 28, 29, 14, 15, 30, 31)
                     : __builtin_shufflevector(a, b, 0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23);
    return upper ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                 : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

/* 32 by 32 elements of `size` bytes. Interleaving the two halves of n rows log2(n) times transposes them. */
INLINE void transpose_32(int size, const uint8_t *from, uint8_t *to)
{
    const int n = 16 / size, rounds = size == 2 ? 3 : 4;
    for (int row = 0; row < 32; row += n) {
        for (int column = 0; column < 32; column += n) {
            sixteen_bytes rows[2][16];
            __builtin_prefetch(from + 2048 + (row * 32 + column * n) * size);
            __builtin_prefetch(from + 2112 + (row * 32 + column * n) * size);
            MOE_UNROLLED (i, n)
                memcpy(&rows[0][i], from + ((row + i) * 32 + column) * size, 16);
            MOE_UNROLLED (round, rounds)
                MOE_UNROLLED (i, n)
                    rows[1 - round % 2][i] =
                        interleave(size, i % 2, rows[round % 2][i / 2], rows[round % 2][(i + n) / 2]);
            MOE_UNROLLED (i, n)
                memcpy(to + ((column + i) * 32 + row) * size, &rows[rounds % 2][i], 16);
        }
    }
}

#endif
