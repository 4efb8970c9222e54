#include "coordinator/sampling/odds.h"
#include "coordinator/sampling/sampler.h"
#include "kernels/mathf.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { LOWEST_LOGPROB = -9999, RUN = 64 };

/* Leaves the highest logits in `top`, with ties going to the lower id. */
static void find_top(const float *logits, int32_t n_vocab, moe_logprob *top, int n_top)
{
    for (int32_t id = 0; id < n_vocab; id++) {
        if (id >= n_top && !(logits[id] > top[n_top - 1].logprob))
            continue;
        moe_logprob item = {id, isnan(logits[id]) ? -INFINITY : logits[id]};
        int at = id < n_top ? id : n_top - 1;
        for (; at > 0 && item.logprob > top[at - 1].logprob; at--)
            top[at] = top[at - 1];
        top[at] = item;
    }
}

/* Short runs are summed as floats, and the runs as doubles. */
static double total_odds(const float *logits, int32_t n_vocab, float highest)
{
    double total = 0;
    int32_t id = 0;
    for (; id + RUN <= n_vocab; id += RUN) {
        moe_float4 sum = {0}, x;
        for (int i = 0; i < RUN; i += 4) {
            memcpy(&x, logits + id + i, sizeof x);
            sum += moe_odds4(x - highest);
        }
        total += (double)sum[0] + sum[1] + sum[2] + sum[3];
    }
    for (; id < n_vocab; id++)
        total += moe_odds(logits[id] - highest);
    return total;
}

static float normalise(float logit, float highest, double log_total)
{
    double logprob = (logit == highest ? 0 : (double)logit - highest) - log_total;
    return logprob >= LOWEST_LOGPROB ? (float)logprob : LOWEST_LOGPROB;
}

float moe_logprobs(const float *logits, int32_t n_vocab, int32_t id, moe_logprob *top, int n_top)
{
    moe_logprob best = {0};
    find_top(logits, n_vocab, n_top ? top : &best, n_top ? n_top : 1);
    float highest = fmaxf(n_top ? top[0].logprob : best.logprob, -FLT_MAX);
    double log_total = moe_log(fmax(total_odds(logits, n_vocab, highest), 1));
    for (int i = 0; i < n_top; i++)
        top[i].logprob = normalise(top[i].logprob, highest, log_total);
    return id >= 0 && id < n_vocab ? normalise(logits[id], highest, log_total) : LOWEST_LOGPROB;
}
