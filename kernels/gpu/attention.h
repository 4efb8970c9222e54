/*
 * Attention over an f16 cache, with the sums of kernels/attention.c. Heads are a multiple of four wide.
 *
 * 32 threads take a few queries of one KV head through a chunk: each has four positions for the scores, and then four
 * dimensions for the output. A query is a head of a row, and a run's queries are counted row by row.
 */
#include "kernels/gpu/lanes.h"
#include "kernels/simd/lane_math.h"

enum { CHUNK = MOE_GPU_CHUNK, TEAMS = MOE_GPU_THREADS / 32, SCORE_STRIDE = CHUNK + 16, TAIL = 4 };

typedef struct {
    int row, head;
    int start, end; /* the positions that it sees */
} query;

INLINE int first_seen(const moe_gpu_attend *job, int position)
{
    return job->kv.window ? max(position - job->kv.window + 1, 0) : 0;
}

INLINE GLOBAL const moe_gpu_row *info_of(const moe_gpu_attend *job, int row)
{
    return AT(const moe_gpu_row, job->rows) + batch_index(job->selection, row);
}

/* A tile may reach past its run's last query, and then repeats it. */
INLINE query query_of(const moe_gpu_attend *job, moe_gpu_run run, int nth)
{
    query q;
    nth = min(nth, run.count * job->group - 1);
    q.row = run.first + nth / job->group;
    q.head = GROUP(1) % job->kv_heads * job->group + nth % job->group;
    q.end = info_of(job, q.row)->position + 1;
    q.start = first_seen(job, q.end - 1);
    return q;
}

INLINE bool sees(query q, int chunk)
{
    return q.start < (chunk + 1) * CHUNK && q.end > chunk * CHUNK;
}

/* Whether its slot already holds earlier chunks. */
INLINE bool folds(const moe_gpu_attend *job, query q, int chunk)
{
    return !job->chunks && q.start < chunk * CHUNK;
}

INLINE GLOBAL float *partial_at(const moe_gpu_attend *job, int row, int head, int slot)
{
    size_t nth = ((size_t)row * job->kv_heads * job->group + head) * job->slots + slot;
    return AT(float, job->partials) + nth * (job->value_head + TAIL);
}

INLINE void load_four_halves(GLOBAL const uint16_t *p, float out[4])
{
    uint2 bits = *AT(const uint2, p);
    out[0] = low_half(bits.x), out[1] = low_half(bits.x >> 16);
    out[2] = low_half(bits.y), out[3] = low_half(bits.y >> 16);
}

/* sums[i] += x[0] * m[0][i] + ... + x[3] * m[3][i], in that order; `transposed` exchanges the indices of m. */
INLINE void add_four(float sums[4], float4 x, float m[4][4], bool transposed)
{
    float steps[4] = {x.x, x.y, x.z, x.w};
    MOE_UNROLLED (k, 4)
        MOE_UNROLLED (i, 4)
            sums[i] = fused(steps[k], transposed ? m[i][k] : m[k][i], sums[i]);
}

enum { MOST_EACH = MOE_GPU_MANY_QUERIES / TEAMS };

INLINE void score_four(int each, bool latent, const moe_gpu_attend *job, const query *q, GLOBAL const uint16_t *keys,
                       int d, float sums[MOST_EACH][4])
{
    float m[4][4];
    MOE_UNROLLED (k, 4)
        load_four_halves(keys + (latent ? d / 32 * CHUNK * 32 + d % 32 : d * 32) + 32 * k, m[k]);
    MOE_UNROLLED (r, each)
        add_four(sums[r], *AT(const float4, row_at(job->queries, q[r].row, q[r].head) + d), m, latent);
}

/* With one query, only many loads under way hide the time of memory. */
INLINE void score(int each, bool latent, const moe_gpu_attend *job, const query *q, GLOBAL const uint16_t *chunk,
                  LOCAL float *scores)
{
    int position = THREAD % 32 * 4, padded = (job->head + 31) / 32 * 32, stretch = each == 1 ? 8 : 2, d = 0;
    GLOBAL const uint16_t *keys = chunk + (latent ? position * 32 : position / 32 * padded * 32 + position % 32);
    float sums[MOST_EACH][4] = {{0}};
    for (; d + 4 * stretch <= job->head; d += 4 * stretch)
        MOE_UNROLLED (i, stretch)
            score_four(each, latent, job, q, keys, d + 4 * i, sums);
    UNROLL(1)
    for (; d < job->head; d += 4)
        score_four(each, latent, job, q, keys, d, sums);
    MOE_UNROLLED (r, each)
        MOE_UNROLLED (i, 4)
            scores[r * SCORE_STRIDE + position + i] = sums[r][i];
}

/* A query stops at its own end: what lies past it may be NaN, which a weight of zero would not cancel. */
INLINE void mix_values(int each, const query *q, GLOBAL const uint16_t *values, int origin, LOCAL const float *weights,
                       float sums[MOST_EACH][4])
{
    int at = max(q[0].start - origin, 0) / 4 * 4, stretch = each == 1 ? 8 : 2;
    for (; at + 4 * stretch <= min(q[0].end - origin, (int)CHUNK); at += 4 * stretch) {
        MOE_UNROLLED (i, stretch) {
            float m[4][4];
            MOE_UNROLLED (k, 4)
                load_four_halves(values + (at + 4 * i + k) * 32, m[k]);
            MOE_UNROLLED (r, each)
                add_four(sums[r], *(LOCAL const float4 *)(weights + r * SCORE_STRIDE + at + 4 * i), m, false);
        }
    }
    UNROLL(4)
    for (; at < min(q[each - 1].end - origin, (int)CHUNK); at++) {
        float m[4];
        load_four_halves(values + at * 32, m);
        MOE_UNROLLED (r, each)
            MOE_UNROLLED (i, 4)
                sums[r][i] =
                    origin + at < q[r].end ? fused(weights[r * SCORE_STRIDE + at], m[i], sums[r][i]) : sums[r][i];
    }
}

/* Joins two partial results, each with its own maximum. */
typedef struct {
    float shrink;
    int right_leads;
} joint;

INLINE joint joint_of(float left_top, float right_top)
{
    joint j;
    j.right_leads = right_top > left_top;
    j.shrink = exponential(j.right_leads ? left_top - right_top : right_top - left_top);
    return j;
}

INLINE float joined(joint j, float left, float right)
{
    return fused(j.right_leads ? left : right, j.shrink, j.right_leads ? right : left);
}

/* 16 threads take a query's scores: first for their maximum, and then to turn them into weights and add those up. */
INLINE void weigh(int each, bool has_maxima, const moe_gpu_attend *job, moe_gpu_run run, int first_query, int origin,
                  LOCAL float *scores, LOCAL float *tops, LOCAL float *sums)
{
    for (int at = THREAD; at < 16 * TEAMS * each; at += MOE_GPU_THREADS) {
        query q = query_of(job, run, first_query + at / 16);
        LOCAL float *row = scores + at / 16 * SCORE_STRIDE;
        float top = has_maxima ? lane_largest(tops + at / 16 * 16) : -INFINITY, sum = 0;
        MOE_UNROLLED (j, CHUNK / 16) {
            int i = 16 * j + at % 16;
            bool is_seen = origin + i >= q.start && origin + i < q.end;
            if (has_maxima)
                sum += row[i] = is_seen ? exponential(row[i] - top) : 0;
            else if (is_seen)
                top = fmax(top, row[i]);
        }
        (has_maxima ? sums : tops)[at] = has_maxima ? sum : top;
    }
}

INLINE joint write_tail(const moe_gpu_attend *job, query q, int chunk, int slot, float top, float sum)
{
    GLOBAL float *tail = partial_at(job, q.row, q.head, slot) + job->value_head;
    bool is_first = !folds(job, q, chunk);
    joint j = joint_of(is_first ? top : tail[0], top);
    tail[1] = is_first ? sum : joined(j, tail[1], sum);
    tail[0] = is_first || j.right_leads ? top : tail[0];
    return j;
}

INLINE void attend(int each, const moe_gpu_attend *job, LOCAL float *scores, LOCAL float *tops, LOCAL float *sums,
                   LOCAL joint *joints)
{
    moe_gpu_run run = AT(const moe_gpu_run, job->runs)[GROUP(2)];
    int n_queries = run.count * job->group, first_query = (GROUPS(0) - 1 - GROUP(0)) * TEAMS * each; /* longest first */
    int own = THREAD / 32 * each, nth = GROUP(1) / job->kv_heads, slot = job->chunks ? 2 + nth : 0;
    int from = query_of(job, run, first_query).start / CHUNK;
    int to = first_query < n_queries ? (query_of(job, run, first_query + TEAMS * each - 1).end - 1) / CHUNK + 1 : 0;
    GLOBAL const moe_gpu_row *info = info_of(job, run.first);
    if (job->chunks) {
        int only = first_seen(job, info->run_position) / CHUNK + job->first_chunk + nth;
        from = max(from, only), to = min(to, only + 1);
    }
    query q[MOST_EACH];
    MOE_UNROLLED (r, each)
        q[r] = query_of(job, run, first_query + own + r);
    bool works = first_query + own < n_queries;

    for (int chunk = from; chunk < to; chunk++) {
        moe_address page = AT(const moe_address, info->pages[job->kv.retention])[chunk] + job->kv.page_offset;
        GLOBAL const uint16_t *keys =
            AT(const uint16_t, page + (size_t)(GROUP(1) % job->kv_heads) * job->kv.chunk_bytes);
        GLOBAL const uint16_t *values = keys + (job->kv.latent ? 0 : job->kv.chunk_bytes / 4);
        LOCAL float *own_scores = scores + own * SCORE_STRIDE;
        if (works && chunk * CHUNK + THREAD % 32 * 4 < q[each - 1].end) {
            if (job->kv.latent)
                score(each, true, job, q, keys, own_scores);
            else
                score(each, false, job, q, keys, own_scores);
        }
        BARRIER;
        weigh(each, false, job, run, first_query, chunk * CHUNK, scores, tops, sums);
        BARRIER;
        weigh(each, true, job, run, first_query, chunk * CHUNK, scores, tops, sums);
        BARRIER;
        query tail = query_of(job, run, first_query + THREAD);
        if (THREAD < min(TEAMS * each, n_queries - first_query) && sees(tail, chunk))
            joints[THREAD] =
                write_tail(job, tail, chunk, slot, lane_largest(tops + 16 * THREAD), lane_total(sums + 16 * THREAD));
        BARRIER;
        for (int d = THREAD % 32 * 4; works && d < job->value_head; d += 128) {
            float out[MOST_EACH][4] = {{0}};
            mix_values(each, q, values + d / 32 * CHUNK * 32 + d % 32, chunk * CHUNK, own_scores, out);
            MOE_UNROLLED (r, each) {
                GLOBAL float4 *partial = AT(float4, partial_at(job, q[r].row, q[r].head, slot) + d);
                if (first_query + own + r >= n_queries || !sees(q[r], chunk))
                    continue;
                float4 four;
                four.x = out[r][0], four.y = out[r][1], four.z = out[r][2], four.w = out[r][3];
                if (folds(job, q[r], chunk)) {
                    joint j = joints[own + r];
                    float4 left = *partial;
                    four.x = joined(j, left.x, four.x), four.y = joined(j, left.y, four.y);
                    four.z = joined(j, left.z, four.z), four.w = joined(j, left.w, four.w);
                }
                *partial = four;
            }
        }
        BARRIER;
    }
}

#define ATTEND(name, queries)                                        \
    KERNEL(name, moe_gpu_attend, MOE_GPU_THREADS)                    \
    {                                                                \
        SHARED float scores[(queries)*SCORE_STRIDE];                 \
        SHARED float tops[(queries)*16];                             \
        SHARED float sums[(queries)*16];                             \
        SHARED joint joints[queries];                                \
        attend((queries) / TEAMS, &job, scores, tops, sums, joints); \
    }

ATTEND(attend_few, MOE_GPU_FEW_QUERIES)
ATTEND(attend_many, MOE_GPU_MANY_QUERIES)

/* A thread takes dimensions of one query through the chunks of a wave, from left to right. */
KERNEL(fold_chunks, moe_gpu_attend, MOE_GPU_THREADS)
{
    GLOBAL const moe_gpu_row *info = info_of(&job, GROUP(0));
    int row = GROUP(0), head = GROUP(1), width = job.value_head;
    int wave = first_seen(&job, info->run_position) / CHUNK + job.first_chunk;
    int from = first_seen(&job, info->position) / CHUNK - wave, to = min(job.chunks, info->position / CHUNK + 1 - wave);
    bool has_carry = !job.chunks || from < 0;
    if (!has_carry && from >= to)
        return;
    for (int d = THREAD; d < width; d += THREADS) {
        GLOBAL const float *left = partial_at(&job, row, head, has_carry ? job.carried : 2 + from);
        float value = left[d], top = left[width], sum = left[width + 1];
        UNROLL(16)
        for (int nth = has_carry ? 0 : from + 1; nth < to; nth++) {
            GLOBAL const float *right = partial_at(&job, row, head, 2 + nth);
            joint j = joint_of(top, right[width]);
            value = joined(j, value, right[d]);
            sum = joined(j, sum, right[width + 1]);
            top = j.right_leads ? right[width] : top;
        }
        if (job.is_last) {
            float sink = job.sinks ? AT(const float, job.sinks)[head] : -INFINITY;
            float shrink = exponential(-fabs(top - sink));
            row_at(job.queries, row, head)[d] =
                value * (sink > top ? shrink / fused(sum, shrink, 1.0F) : 1 / (sum + shrink));
        } else {
            GLOBAL float *carry = partial_at(&job, row, head, 1 - job.carried);
            carry[d] = value;
            if (d == 0)
                carry[width] = top, carry[width + 1] = sum;
        }
    }
}
