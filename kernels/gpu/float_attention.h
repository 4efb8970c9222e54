/* Attention over an f16 cache, with the sums of kernels/float_attention.c. */
#define OUTPUT_SPACE GLOBAL
#include "kernels/gpu/attention.h"

INLINE void widen(uint2 halves, float out[4])
{
    out[0] = low_half(halves.x), out[1] = low_half(halves.x >> 16);
    out[2] = low_half(halves.y), out[3] = low_half(halves.y >> 16);
}

enum { MOST_AHEAD = 4 };

/* Both products of attention: sums[query][i] += x[query][step] * m[step][i], over the steps in order. */
typedef enum { SCORES, LATENT_SCORES, OUTPUTS } product_kind;

typedef struct {
    GLOBAL const uint16_t *m;
    GLOBAL const float *queries; /* x for the scores, each at its offset */
    int offsets[MOST_EACH];
    LOCAL const float *weights; /* x for the outputs */
} product;

/* Four steps of m. A latent's come transposed. */
INLINE void fetch_four(product_kind kind, const product *p, int step, uint2 out[4])
{
    MOE_UNROLLED (k, 4)
        out[k] =
            *AT(const uint2, p->m + (kind == LATENT_SCORES ? step / 32 * CHUNK * 32 + step % 32 : step * 32) + 32 * k);
}

INLINE void add_four(int each, product_kind kind, const product *p, int step, const uint2 halves[4],
                     float sums[MOST_EACH][4])
{
    float m[4][4];
    MOE_UNROLLED (k, 4)
        widen(halves[k], m[k]);
    MOE_UNROLLED (r, each) {
        float4 four = kind == OUTPUTS ? *(LOCAL const float4 *)(p->weights + r * SCORE_STRIDE + step)
                                      : *AT(const float4, p->queries + p->offsets[r] + step);
        float x[4] = {four.x, four.y, four.z, four.w};
        MOE_UNROLLED (k, 4)
            MOE_UNROLLED (i, 4)
                sums[r][i] = fused(x[k], kind == LATENT_SCORES ? m[i][k] : m[k][i], sums[r][i]);
    }
}

/* `from` and `to` are multiples of four. It fetches well ahead, the more so with little arithmetic to hide the wait. */
INLINE void multiply(int each, product_kind kind, const product *p, int from, int to, float sums[MOST_EACH][4])
{
    int ahead = each == 1 ? MOST_AHEAD : 2;
    uint2 fetched[MOST_AHEAD][4];
    MOE_UNROLLED (i, ahead)
        fetch_four(kind, p, max(min(from + 4 * i, to - 4), 0), fetched[i]);
    UNROLL(1)
    for (; from + 4 * ahead <= to; from += 4 * ahead) {
        MOE_UNROLLED (i, ahead) {
            uint2 halves[4] = {fetched[i][0], fetched[i][1], fetched[i][2], fetched[i][3]};
            fetch_four(kind, p, min(from + 4 * (ahead + i), to - 4), fetched[i]);
            add_four(each, kind, p, from + 4 * i, halves, sums);
        }
    }
    MOE_UNROLLED (i, ahead - 1)
        if (from + 4 * i < to)
            add_four(each, kind, p, from + 4 * i, fetched[i], sums);
}

INLINE void score(int each, const moe_gpu_attend *job, LOCAL const query *q, GLOBAL const uint8_t *chunk,
                  LOCAL float *scores)
{
    int position = THREAD % 32 * 4, padded = (job->head + 31) / 32 * 32;
    float sums[MOST_EACH][4] = {{0}};
    product p;
    p.m = AT(const uint16_t, chunk) + (job->kv.latent ? position * 32 : position / 32 * padded * 32 + position % 32);
    p.queries = row_at(job->queries, q[0].row, 0);
    MOE_UNROLLED (r, each)
        p.offsets[r] = (q[r].row - q[0].row) * job->queries.stride + q[r].head * job->queries.head_stride;
    if (job->kv.latent)
        multiply(each, LATENT_SCORES, &p, 0, job->head, sums);
    else
        multiply(each, SCORES, &p, 0, job->head, sums);
    MOE_UNROLLED (r, each)
        *(LOCAL float4 *)(scores + r * SCORE_STRIDE + position) = four_floats(sums[r]);
}

INLINE float weigh(const moe_gpu_attend *job, GLOBAL const uint8_t *chunk, int start, int end, float top,
                   LOCAL float *row)
{
    float sum = 0;
    MOE_UNROLLED (j, CHUNK / 16) {
        int i = 16 * j + THREAD % 16;
        float weight = exponential(row[i] - top);
        sum += row[i] = i >= start && i < end ? weight : 0;
    }
    return sum;
}

INLINE void ready_weights(int each, LOCAL float *weights)
{
}

/* A query stops at its own end: what lies past it may be NaN, which a weight of zero would not cancel. */
INLINE void mix_values(int each, const moe_gpu_attend *job, LOCAL const query *q, GLOBAL const uint8_t *chunk,
                       int origin, int d, LOCAL const float *weights, float sums[MOST_EACH][4])
{
    GLOBAL const uint16_t *values =
        AT(const uint16_t, chunk + (job->kv.latent ? 0 : job->kv.chunk_bytes / 2)) + d / 32 * CHUNK * 32 + d % 32;
    int from = clamp_to_chunk(q[0].start - origin) / 4 * 4, shared_end = clamp_to_chunk(q[0].end - origin) / 4 * 4;
    product p;
    p.m = values;
    p.weights = weights;
    multiply(each, OUTPUTS, &p, from, shared_end, sums);
    UNROLL(1)
    for (int at = shared_end; at < clamp_to_chunk(q[each - 1].end - origin); at++) {
        float m[4];
        widen(*AT(const uint2, values + at * 32), m);
        MOE_UNROLLED (r, each)
            MOE_UNROLLED (i, 4)
                sums[r][i] =
                    origin + at < q[r].end ? fused(weights[r * SCORE_STRIDE + at], m[i], sums[r][i]) : sums[r][i];
    }
}

KERNEL(fold_chunks, moe_gpu_attend, MOE_GPU_THREADS)
{
    fold_wave(&job, 1, row_at(job.queries, GROUP(0), GROUP(1)));
}
