/*
 * Products of int8 matrices in SHARED memory, by 32 threads together: on tensor cores, or by a plain twin.
 *
 * A fragment is `bytes` (16 or 32) of each of 8 rows that lie `stride` words apart. Of a product of 16 rows and 8
 * inputs, thread `lane` gets rows lane / 4 and 8 more, each for inputs lane % 4 * 2 and the next.
 */
#ifndef MOE_KERNELS_GPU_SQUARES_H
#define MOE_KERNELS_GPU_SQUARES_H

#include "kernels/gpu/lanes.h"

#ifdef MOE_OPENCL

typedef LOCAL const vu *fragment;

INLINE fragment fragment_at(int bytes, LOCAL const vu *first_row, int stride, int lane)
{
    return first_row;
}

INLINE void dot_square(int bytes, vi sums[4], fragment upper, fragment lower, fragment inputs, int stride, int lane)
{
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < bytes / 4; k++)
            sums[i] = dot_bytes(sums[i], (i < 2 ? upper : lower)[lane / 4 * stride + k],
                                inputs[(lane % 4 * 2 + i % 2) * stride + k]);
}

#else

/* A thread takes neighbouring words, which is not the instruction's order. Both sides agree, so the sum is the same. */
typedef uint2 fragment;

INLINE fragment fragment_at(int bytes, const vu *first_row, int stride, int lane)
{
    const vu *row = first_row + lane / 4 * stride;
    return bytes == 32 ? ((const uint2 *)row)[lane % 4] : make_uint2(row[lane % 4], 0);
}

INLINE void dot_8_by_8(vi *sums, vu rows, vu inputs)
{
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(rows), "r"(inputs));
}

INLINE void dot_square(int bytes, vi sums[4], fragment upper, fragment lower, fragment inputs, int stride, int lane)
{
#if __CUDA_ARCH__ >= 800
    if (bytes == 32)
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(inputs.x), "r"(inputs.y));
    else
        asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(upper.x), "r"(lower.x), "r"(inputs.x));
#else
    dot_8_by_8(sums, upper.x, inputs.x);
    dot_8_by_8(sums + 2, lower.x, inputs.x);
    if (bytes == 32) {
        dot_8_by_8(sums, upper.y, inputs.y);
        dot_8_by_8(sums + 2, lower.y, inputs.y);
    }
#endif
}

#endif
#endif
