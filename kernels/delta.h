/* Gated DeltaNet. Both kernels step through their tokens in order, so it does not matter where a batch ends. */
#ifndef MOE_KERNELS_DELTA_H
#define MOE_KERNELS_DELTA_H

#include <stddef.h>

/* A head's state is square, [key][value]. Its columns never meet, so it is kept and worked on in panels of these. */
enum { MOE_DELTA_COLUMNS = 32 };

/* For each token: S *= decay; S += k (strength * (v - S'k))'; v = S'q. */
typedef struct {
    float *state; /* one panel: [head][MOE_DELTA_COLUMNS] */
    int head, tokens;
    const float *queries, *keys; /* [token][head] */
    size_t query_stride, key_stride;
    float *values; /* [token][MOE_DELTA_COLUMNS]; the outputs replace them */
    size_t value_stride;
    const float *strengths, *decays; /* [token] */
    size_t gate_stride;
} moe_recur;

typedef struct {
    /* x = silu(sum of taps[t] * history[t], with x as the last), and x joins the history. `n` is a multiple of 32. */
    void (*convolve)(float *x, int n, const float *taps, int n_taps, float *history);
    void (*recur)(const moe_recur *job);
} moe_delta_kernels;

#endif
