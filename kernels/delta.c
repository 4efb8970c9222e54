/* Gated DeltaNet. Compiled once for each instruction set. A lane is a column of the state, so no sum crosses lanes. */
#include "kernels/delta.h"

#include "kernels/simd/vector_math.h"

enum { COLUMNS = MOE_DELTA_COLUMNS, VECTORS = COLUMNS / LANES < 4 ? COLUMNS / LANES : 4 };

static void convolve(float *x, int n, const float *taps, int n_taps, float *history)
{
    for (int i = 0; i < n; i += LANES) {
        vf newer = load(x + i), sum = newer * load(taps + (n_taps - 1) * n + i);
        for (int at = (n_taps - 2) * n + i; at >= 0; at -= n) {
            vf older = load(history + at);
            store(history + at, newer);
            sum = fused(older, load(taps + at), sum);
            newer = older;
        }
        store(x + i, times_sigmoid(sum, sum));
    }
}

/*
 * One sweep updates the state, reads it with this token's query, and recalls from it with the next token's key.
 * The decay is applied to what was recalled, so a first token's separate sweep gives the same sums.
 */
static void recur_columns(const moe_recur *job, int column)
{
    float *const state = job->state + column;
    vf recalled[VECTORS] = {0};
    for (int i = 0; i < job->head; i++)
        MOE_UNROLLED (v, VECTORS)
            recalled[v] = fused(splat(job->keys[i]), load(state + i * COLUMNS + v * LANES), recalled[v]);

    for (size_t t = 0; t < (size_t)job->tokens; t++) {
        const float *query = job->queries + t * job->query_stride, *key = job->keys + t * job->key_stride;
        const float *next_key = t + 1 < (size_t)job->tokens ? key + job->key_stride : key;
        float *value = job->values + t * job->value_stride + column;
        vf decay = splat(job->decays[t * job->gate_stride]), change[VECTORS], out[VECTORS] = {0};
        MOE_UNROLLED (v, VECTORS) {
            change[v] = fused(-decay, recalled[v], load(value + v * LANES)) * job->strengths[t * job->gate_stride];
            recalled[v] = splat(0);
        }
        __builtin_prefetch(value + 2 * job->value_stride);
        __builtin_prefetch(value + 2 * job->value_stride + 16);
        for (size_t line = 0, head = job->head; line < head; line += 16) {
            __builtin_prefetch(query + job->query_stride + line);
            __builtin_prefetch(next_key + job->key_stride + line);
            MOE_ROLLED (step, 16) {
                size_t i = line + step;
                float *row = state + i * COLUMNS;
                vf k = splat(key[i]), q = splat(query[i]), next = splat(next_key[i]);
                MOE_UNROLLED (v, VECTORS) {
                    vf s = fused(k, change[v], load(row + v * LANES) * decay);
                    store(row + v * LANES, s);
                    out[v] = fused(q, s, out[v]);
                    recalled[v] = fused(next, s, recalled[v]);
                }
            }
        }
        MOE_UNROLLED (v, VECTORS)
            store(value + v * LANES, out[v]);
    }
}

static void recur(const moe_recur *job)
{
    for (int column = 0; column < COLUMNS; column += VECTORS * LANES)
        recur_columns(job, column);
}

const moe_delta_kernels MOE_FOR_ISA(moe_delta) = {convolve, recur};
