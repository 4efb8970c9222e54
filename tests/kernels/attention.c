#include "tests/kernels/harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNKS = 3, POSITIONS = CHUNKS * MOE_CHUNK, MAX_ROWS = 19, MAX_HEAD = 256 };

typedef struct {
    moe_kv_shape shape;
    int rows, last_lengths[MAX_ROWS]; /* in the last chunk */
    float keys[POSITIONS][MAX_HEAD], values[POSITIONS][MAX_HEAD], queries[MAX_ROWS][MOE_QUERY_STRIDE];
} problem;

/* With `apart`, each row and each chunk is a call of its own, as when many threads share the work. */
static void solve(moe_isa isa, const problem *p, bool apart, float *out)
{
    moe_kernels k;
    moe_kernels_init(&k, isa);
    int head = p->shape.head, whole[MAX_ROWS];
    size_t chunk_bytes = moe_chunk_bytes(p->shape), stride = moe_partial_floats(head);
    uint8_t *chunks = memset(allocate(CHUNKS * chunk_bytes), 0xff, CHUNKS * chunk_bytes); /* stale NaNs */
    float *partials = allocate((p->rows + 1) * stride * sizeof *partials), *spare = partials + p->rows * stride;
    for (int at = 0; at < POSITIONS - MOE_CHUNK + p->last_lengths[p->rows - 1]; at++)
        k.attention.store(p->shape, chunks + at / MOE_CHUNK * chunk_bytes, at % MOE_CHUNK, p->keys[at], p->values[at]);
    for (int r = 0; r < p->rows; r++)
        whole[r] = MOE_CHUNK;
    for (int c = 0; c < CHUNKS; c++) {
        const int *lengths = c + 1 < CHUNKS ? whole : p->last_lengths;
        const void *chunk = chunks + c * chunk_bytes;
        if (!apart)
            k.attention.attend(&(moe_attend){p->shape, chunk, NULL, p->queries[0], lengths, p->rows, partials, c > 0});
        for (int r = 0; apart && r < p->rows; r++) {
            float *into = c ? spare : partials + r * stride;
            k.attention.attend(&(moe_attend){p->shape, chunk, NULL, p->queries[r], lengths + r, 1, into, false});
            if (c)
                k.attention.fold(head, partials + r * stride, spare);
        }
    }
    for (int r = 0; r < p->rows; r++)
        k.attention.finish(head, partials + r * stride, out + r * head);
    free(chunks);
    free(partials);
}

static double largest_error(const problem *p, const float *got)
{
    int head = p->shape.head;
    double worst = 0;
    for (int r = 0; r < p->rows; r++) {
        double out[MAX_HEAD] = {0}, sum = 0;
        for (int at = 0; at < POSITIONS - MOE_CHUNK + p->last_lengths[r]; at++) {
            double score = 0;
            for (int d = 0; d < head; d++)
                score += (double)p->queries[r][d] * p->keys[at][d];
            double weight = exp(score);
            sum += weight;
            for (int d = 0; d < head; d++)
                out[d] += weight * p->values[at][d];
        }
        for (int d = 0; d < head; d++)
            worst = isnan(got[r * head + d]) ? INFINITY : fmax(worst, fabs(out[d] / sum - got[r * head + d]));
    }
    return worst;
}

void check_attention(moe_isa isa)
{
    static const int heads[] = {8, 64, 80, 100, 128, 256}, rows[] = {19, 1, 7, 2, 8, 5};
    static float want[MAX_ROWS * MAX_HEAD], got[MAX_ROWS * MAX_HEAD];
    static problem p;
    for (int i = 0; i < 12; i++) {
        p.shape = (moe_kv_shape){i % 2 ? MOE_KV_Q8_0 : MOE_KV_F16, heads[i / 2]};
        p.rows = rows[i / 2];
        for (int at = 0; at < POSITIONS; at++) {
            random_floats(p.keys[at], p.shape.head, 1);
            random_floats(p.values[at], p.shape.head, 1);
        }
        random_floats(p.queries[0], MAX_ROWS * MOE_QUERY_STRIDE, 6 / sqrtf(p.shape.head));
        for (int r = 0, length = 1 + random_below(80); r < p.rows; r++, length += random_below(3))
            p.last_lengths[r] = length;
        solve(MOE_ISA_SCALAR, &p, false, want);
        for (int apart = 0; apart < 2; apart++) {
            solve(isa, &p, apart, got);
            expect(same_floats(want, got, p.rows * p.shape.head), "%s: attention case %d", moe_isa_names[isa], i);
        }
        double error = largest_error(&p, got);
        expect(error < (i % 2 ? 1e-2 : 1e-3), "%s: attention case %d is off by %g", moe_isa_names[isa], i, error);
    }
}
