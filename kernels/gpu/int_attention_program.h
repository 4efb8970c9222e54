/*
 * Attention over a q8_0 cache, with the results of kernels/int_attention.c. It is a program of its own, which only such
 * a cache loads.
 */
#define OUTPUT_SPACE LOCAL
#include "kernels/gpu/attention.h"
#include "kernels/gpu/rotation.h"

/* Four dimensions from `d`, a word for each of four positions. A latent's are stored the other way round. */
INLINE uint4 fetch_keys(bool latent, GLOBAL const uint8_t *keys, int d)
{
    uint4 x = *AT(const uint4, keys + (latent ? d / 32 * 32 * CHUNK + d % 32 * 4 : d * 32));
    return latent ? transposed_bytes(x) : x;
}

INLINE void score_part(int each, bool latent, GLOBAL const uint8_t *keys, GLOBAL const vu *queries, const int *offsets,
                       part p, vi sums[MOST_EACH][4])
{
    UNROLL(1)
    for (int d = p.at; d < p.at + p.width; d += 32) {
        uint4 fetched[8];
        MOE_UNROLLED (k, 8)
            fetched[k] = fetch_keys(latent, keys, d + 4 * k);
        MOE_UNROLLED (r, each) {
            MOE_UNROLLED (half_strip, 2) {
                uint4 four = *AT(const uint4, queries + offsets[r] + d / 4 + 4 * half_strip);
                vu inputs[4] = {four.x, four.y, four.z, four.w};
                MOE_UNROLLED (k, 4) {
                    uint4 m = fetched[4 * half_strip + k];
                    vu codes[4] = {m.x, m.y, m.z, m.w};
                    MOE_UNROLLED (i, 4)
                        sums[r][i] = dot_bytes(sums[r][i], inputs[k], codes[i]);
                }
            }
        }
    }
}

INLINE void score(int each, const moe_gpu_attend *job, LOCAL const query *q, GLOBAL const uint8_t *chunk,
                  LOCAL float *scores)
{
    int position = THREAD % 32 * 4, width = code_bytes(job->kv, job->head), offsets[MOST_EACH];
    GLOBAL const float *queries = row_at(job->queries, q[0].row, 0);
    MOE_UNROLLED (r, each)
        offsets[r] = (q[r].row - q[0].row) * job->queries.stride + q[r].head * job->queries.head_stride;
    for (int nth = 0; nth < count_parts(job->kv, job->head); nth++) {
        part p = part_of(job->kv, job->head, nth);
        vi sums[MOST_EACH][4] = {{0}};
        if (job->kv.latent)
            score_part(each, true, chunk + position * 32, AT(const vu, queries), offsets, p, sums);
        else
            score_part(each, false, chunk + position / 32 * 32 * width + position % 32 * 4, AT(const vu, queries),
                       offsets, p, sums);
        GLOBAL const float *key_scales = AT(const float, chunk + scales_at(job->kv)) + nth * CHUNK + position;
        MOE_UNROLLED (r, each) {
            float scale = queries[offsets[r] + width / 4 + nth];
            LOCAL float *out = scores + r * SCORE_STRIDE + position;
            MOE_UNROLLED (i, 4) {
                float x = (float)sums[r][i] * key_scales[i];
                out[i] = nth ? fused(x, scale, out[i]) : x * scale;
            }
        }
    }
}

/* The weights are multiplied by their values' scales. The largest of each lane go after them. */
INLINE float weigh(const moe_gpu_attend *job, GLOBAL const uint8_t *chunk, int start, int end, float top,
                   LOCAL float *row)
{
    GLOBAL const float *value_scales = AT(const float, chunk + scales_at(job->kv)) + (job->kv.latent ? 0 : CHUNK);
    float sum = 0;
    vu largest = 0;
    MOE_UNROLLED (j, CHUNK / 16) {
        int i = 16 * j + THREAD % 16;
        vu counts;
        float weight = rough_weight(i >= start && i < end ? row[i] : -INFINITY, top, &counts);
        vu scaled = as_bits(weight * value_scales[i]) & counts;
        sum += as_floats(as_bits(weight) & counts);
        largest = max(largest, scaled);
        row[i] = as_floats(scaled);
    }
    row[CHUNK + THREAD % 16] = as_floats(largest);
    return sum;
}

/* Four weights become the four bytes of the first. */
INLINE void ready_weights(int each, LOCAL float *weights)
{
    MOE_UNROLLED (r, each) {
        LOCAL float *four = weights + r * SCORE_STRIDE + THREAD % 32 * 4;
        float factor = weight_factor(lane_largest_magnitude(weights + r * SCORE_STRIDE + CHUNK));
        *(LOCAL vu *)four = four_codes(four, factor);
    }
}

INLINE void mix_values(int each, const moe_gpu_attend *job, LOCAL const query *q, GLOBAL const uint8_t *chunk,
                       int origin, int d, LOCAL const float *weights, float out[MOST_EACH][4])
{
    GLOBAL const uint8_t *values =
        chunk + (job->kv.latent ? 0 : scales_at(job->kv) / 2) + d / 32 * 32 * CHUNK + d % 32 * 4;
    vi sums[MOST_EACH][4] = {{0}};
    UNROLL(1)
    for (int at = clamp_to_chunk(q[0].start - origin) / 32 * 32; at < clamp_to_chunk(q[each - 1].end - origin);
         at += 32) {
        uint4 fetched[8];
        MOE_UNROLLED (k, 8)
            fetched[k] = *AT(const uint4, values + (at + 4 * k) * 32);
        MOE_UNROLLED (r, each) {
            MOE_UNROLLED (k, 8) {
                vu inputs = *(LOCAL const vu *)(weights + r * SCORE_STRIDE + at + 4 * k);
                vu codes[4] = {fetched[k].x, fetched[k].y, fetched[k].z, fetched[k].w};
                MOE_UNROLLED (i, 4)
                    sums[r][i] = dot_unsigned_bytes(sums[r][i], inputs, codes[i]);
            }
        }
    }
    MOE_UNROLLED (r, each) {
        float scale = weight_scale(lane_largest_magnitude(weights + r * SCORE_STRIDE + CHUNK));
        MOE_UNROLLED (i, 4)
            out[r][i] = (float)sums[r][i] * scale;
    }
}

KERNEL(fold_chunks, moe_gpu_attend, MOE_GPU_THREADS)
{
    SHARED float rotated[MOE_GPU_MAX_HEAD];
    fold_wave(&job, (float)hadamard_block(job.value_head), rotated);
    BARRIER;
    hadamard(rotated, job.is_last ? job.value_head : 0);
    for (int d = THREAD; job.is_last && d < part_of(job.kv, job.head, 0).count; d += THREADS)
        row_at(job.queries, GROUP(0), GROUP(1))[d] = scrambled(rotated[d], d);
}
