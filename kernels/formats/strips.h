/* The outer loops of every SIMD matmul. The including file defines multiply_strip. */
#ifndef MOE_KERNELS_FORMATS_STRIPS_H
#define MOE_KERNELS_FORMATS_STRIPS_H

#include "kernels/formats/common.h"

/* Up to this many inputs memory, not arithmetic, sets the pace, and weights are prefetched this far ahead. */
enum { STREAM_INPUTS = 4, STREAM_AHEAD_BYTES = BLOCK == 256 ? 12288 : 6144 };

/* Into L2. A prefetch into L1 holds one of that cache's few miss buffers until memory answers, and so stalls the loads.
 */
INLINE void prefetch_far(const void *p)
{
    __builtin_prefetch(p, 0, 2);
}

enum { STRIP_GROUPS = MOE_STRIP_ROWS / MOE_GROUP_ROWS };

typedef float strip_sums[MOE_STRIP_ROWS];

/* Up to MOE_STRIP_ROWS rows. */
typedef struct {
    const uint8_t *weights;
    const uint8_t *job_end, *after_job; /* the last is moe_matmul.next */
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

/* Walks over the weights that come next, in all groups side by side, while arithmetic hides the wait. */
typedef struct {
    const uint8_t *at, *end; /* in the first group */
    size_t step_bytes, group_bytes;
} prefetcher;

/* For `blocks` blocks from block `from`, or past the last from the start of the next strip, in at most `steps` steps.
 */
INLINE prefetcher plan_prefetch(const strip *s, int from, int blocks, unsigned steps)
{
    const uint8_t *end = s->weights + s->groups * s->group_bytes;
    const uint8_t *at = from < s->blocks   ? s->weights + (size_t)from * PACKED_BYTES
                        : end < s->job_end ? end
                                           : s->after_job;
    unsigned bytes = blocks * PACKED_BYTES + 63;
    return (prefetcher){at, at ? at + bytes : NULL, ((bytes - 1) / 64 / steps + 1) * 64, s->group_bytes};
}

INLINE void prefetch_step(prefetcher *p)
{
    if (p->at >= p->end)
        return;
    const uint8_t *stop = p->at + p->step_bytes;
    do {
        MOE_UNROLLED (group, STRIP_GROUPS)
            __builtin_prefetch(p->at + group * p->group_bytes);
    } while ((p->at += 64) != stop);
}

/* What to prefetch while `at` is read. Past the job lie another thread's rows, and fetching those would waste the bus.
 */
INLINE const uint8_t *stream_ahead(const strip *s, const uint8_t *at)
{
    ptrdiff_t beyond = STREAM_AHEAD_BYTES - (s->job_end - at);
    return beyond < 0 ? at + STREAM_AHEAD_BYTES : s->after_job ? s->after_job + beyond : at;
}

/* Adds the strip's products to sums[input][row]. */
static void multiply_strip(const strip *s, strip_sums *sums);

void MATMUL_NAME(const moe_matmul *job)
{
    _Alignas(64) strip_sums sums[MOE_PASS_INPUTS];
    strip s = {.blocks = job->cols / BLOCK};
    s.group_bytes = (size_t)s.blocks * PACKED_BYTES;
    const uint8_t *start = job->weights;
    s.job_end = start + (job->rows + MOE_GROUP_ROWS - 1) / MOE_GROUP_ROWS * s.group_bytes;
    s.after_job = job->next;
    for (int at = 0; job->n_inputs <= STREAM_INPUTS && at < STREAM_AHEAD_BYTES && at < s.job_end - start; at += 64)
        prefetch_far(start + at);
    for (int first = 0; first < job->n_inputs; first += MOE_PASS_INPUTS) {
        s.inputs = job->inputs + first;
        s.n_inputs = smaller(job->n_inputs - first, MOE_PASS_INPUTS);
        for (int row = 0; row < job->rows; row += MOE_STRIP_ROWS) {
            int rows = smaller(job->rows - row, MOE_STRIP_ROWS);
            s.groups = (rows + MOE_GROUP_ROWS - 1) / MOE_GROUP_ROWS;
            s.weights = start + row / MOE_GROUP_ROWS * s.group_bytes;
            memset(sums, 0, s.n_inputs * sizeof *sums);
            float *out = job->out + first * job->out_stride + row;
            for (int i = 0; i < s.n_inputs; i++)
                for (int r = 0; r < rows; r += 16)
                    prefetch_far(out + i * job->out_stride + r);
            multiply_strip(&s, sums);
            for (int i = 0; i < s.n_inputs; i++)
                for (int r = 0; r < rows; r += LANES)
                    store_some(out + i * job->out_stride + r, rows - r, load(sums[i] + r));
        }
    }
}

#endif
