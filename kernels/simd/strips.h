/* The outer loops of every SIMD matmul. The including file defines multiply_strip. */
#ifndef MOE_KERNELS_SIMD_STRIPS_H
#define MOE_KERNELS_SIMD_STRIPS_H

#include "kernels/formats/common.h"

/* Inputs that share one pass over the weights: enough to make unpacking cheap, few enough to stay in L2. */
enum { PASS_INPUTS = 132 };

/* How far ahead weights are prefetched when memory, not arithmetic, sets the pace. */
enum { STREAM_AHEAD_BYTES = 2048 };

typedef float strip_sums[MOE_STRIP_ROWS];

/* Up to MOE_STRIP_ROWS rows. */
typedef struct {
    const uint8_t *weights, *next;
    size_t group_bytes;
    int groups, blocks;
    const void *const *inputs;
    int n_inputs;
} strip;

/* A tile may reach past the strip's last group. It then repeats that group, and the surplus is dropped. */
INLINE lane_block block_at(const strip *s, int row, int block)
{
    size_t group = smaller(row / MOE_GROUP_ROWS, s->groups - 1);
    return (lane_block){s->weights + group * s->group_bytes + (size_t)block * PACKED_BYTES, row % MOE_GROUP_ROWS};
}

/* Walks over the next strip at the pace that finishes together with this one, so that arithmetic hides the memory. */
typedef struct {
    const uint8_t *at;
    size_t step_bytes;
} prefetcher;

INLINE prefetcher plan_prefetch(const strip *s, size_t calls)
{
    size_t step = s->groups * s->group_bytes / calls + 1;
    return (prefetcher){s->next, step < 64 ? step : 64};
}

INLINE void prefetch_step(prefetcher *p)
{
    __builtin_prefetch(p->at, 0, 2);
    p->at += p->step_bytes;
}

/* Adds the strip's products to sums[input][row]. */
static void multiply_strip(const strip *s, strip_sums *sums);

void MATMUL_NAME(const moe_matmul *job)
{
    _Alignas(64) strip_sums sums[PASS_INPUTS];
    strip s = {.blocks = job->cols / BLOCK};
    s.group_bytes = (size_t)s.blocks * PACKED_BYTES;
    for (int first = 0; first < job->n_inputs; first += PASS_INPUTS) {
        s.inputs = job->inputs + first;
        s.n_inputs = smaller(job->n_inputs - first, PASS_INPUTS);
        for (int row = 0; row < job->rows; row += MOE_STRIP_ROWS) {
            int rows = smaller(job->rows - row, MOE_STRIP_ROWS);
            s.groups = (rows + MOE_GROUP_ROWS - 1) / MOE_GROUP_ROWS;
            s.weights = (const uint8_t *)job->weights + row / MOE_GROUP_ROWS * s.group_bytes;
            s.next = row + rows == job->rows && job->next ? job->next : s.weights + s.groups * s.group_bytes;
            memset(sums, 0, s.n_inputs * sizeof *sums);
            multiply_strip(&s, sums);
            for (int i = 0; i < s.n_inputs; i++)
                for (int r = 0; r < rows; r += LANES)
                    store_some(job->out + (first + i) * job->out_stride + row + r, rows - r, load(sums[i] + r));
        }
    }
}

#endif
