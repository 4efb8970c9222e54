#include "coordinator/text/sampler.h"

#include "kernels/mathf.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

const moe_sampling moe_sampling_defaults = {
    .repeat_penalty = 1,
    .top_k = 40,
    .top_p = 0.95,
    .min_p = 0.05,
    .temp = 0.8,
    .seed = -1,
};

typedef struct {
    float logit;
    int32_t id;
} candidate;

struct moe_sampler {
    moe_sampling params;
    const moe_tokens *end_tokens;
    uint64_t random_state;
    int32_t recent[MOE_PENALTY_WINDOW]; /* a ring */
    size_t n_accepted;
    int32_t n_vocab;
    candidate candidates[]; /* n_vocab */
};

static uint64_t fresh_seed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + now.tv_nsec) ^ (uint64_t)getpid() << 40;
}

/* SplitMix64, scaled to [0, 1). */
static double next_uniform(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

moe_status moe_sampler_open(const moe_sampling *params, int32_t n_vocab, const moe_tokens *end_tokens,
                            moe_sampler **out, moe_error *err)
{
    moe_sampler *s = *out = calloc(1, sizeof *s + n_vocab * sizeof(candidate));
    if (!s)
        return moe_fail(err, MOE_ENOMEM, "out of memory for the sampler");
    s->params = *params;
    s->end_tokens = end_tokens;
    s->random_state = params->seed < 0 ? fresh_seed() : (uint64_t)params->seed;
    s->n_vocab = n_vocab;
    return MOE_OK;
}

void moe_sampler_close(moe_sampler *s)
{
    free(s);
}

void moe_sampler_accept(moe_sampler *s, int32_t id)
{
    if (id >= 0 && id < s->n_vocab)
        s->recent[s->n_accepted++ % MOE_PENALTY_WINDOW] = id;
}

/* Fills the candidates in the order of their ids. */
static void load_candidates(moe_sampler *s, const float *logits)
{
    candidate *c = s->candidates;
    for (int32_t id = 0; id < s->n_vocab; id++)
        c[id] = (candidate){isnan(logits[id]) ? -INFINITY : logits[id], id};

    /* Starting from the original logit each time penalises a token once, however often it came. */
    float penalty = (float)s->params.repeat_penalty;
    for (size_t i = 0; i < s->n_accepted && i < MOE_PENALTY_WINDOW; i++) {
        float logit = logits[s->recent[i]];
        if (isfinite(logit))
            c[s->recent[i]].logit = logit > 0 ? logit / penalty : logit * penalty;
    }

    if (s->params.ignore_eos)
        for (size_t i = 0; i < s->end_tokens->count; i++)
            if (s->end_tokens->ids[i] < s->n_vocab)
                c[s->end_tokens->ids[i]].logit = -INFINITY;
}

static bool is_better(candidate a, candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static candidate best_of(const candidate *c, size_t n)
{
    candidate best = c[0];
    for (size_t i = 1; i < n; i++)
        if (is_better(c[i], best))
            best = c[i];
    return best;
}

/* Puts `item` at `at` in a heap whose root is its worst candidate, and lets it sink. */
static void sink(candidate *heap, size_t n, size_t at, candidate item)
{
    for (size_t child; (child = 2 * at + 1) < n; at = child) {
        if (child + 1 < n && is_better(heap[child], heap[child + 1]))
            child++;
        if (!is_better(item, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

/* Leaves the best `k` of `n` candidates at the front, best first. Most of the others cost one comparison. */
static void sort_best(candidate *c, size_t n, size_t k)
{
    for (size_t i = k / 2; i-- > 0;)
        sink(c, k, i, c[i]);
    for (size_t i = k; i < n; i++)
        if (is_better(c[i], c[0]))
            sink(c, k, 0, c[i]);
    while (k-- > 1) {
        candidate worst = c[0];
        sink(c, k, 0, c[k]);
        c[k] = worst;
    }
}

/* The probability of `c` as a multiple of that of the best candidate. */
static double weight(candidate c, candidate best, double temp)
{
    return moe_exp(((double)c.logit - best.logit) / temp);
}

static double total_weight(const candidate *c, size_t n, candidate best, double temp)
{
    double total = 0;
    for (size_t i = 0; i < n; i++)
        total += weight(c[i], best, temp);
    return total;
}

static size_t keep_at_least(candidate *c, size_t n, double lowest_logit)
{
    size_t kept = 0;
    for (size_t i = 0; i < n; i++)
        if (c[i].logit >= lowest_logit)
            c[kept++] = c[i];
    return kept;
}

/* Applies top-k, top-p and min-p, and returns the number of candidates left. */
static size_t narrow(moe_sampler *s, candidate best)
{
    const moe_sampling *p = &s->params;
    candidate *c = s->candidates;
    size_t n = s->n_vocab;
    if (p->top_k > 0 && p->top_k < s->n_vocab) {
        sort_best(c, n, p->top_k);
        n = p->top_k;
    }

    /* Top-p and min-p both cut off a tail. Once top-p has its total, min-p can go first and leave less to sort. */
    double wanted = p->top_p < 1 ? p->top_p * total_weight(c, n, best, 1) : 0;
    if (p->min_p > 0)
        n = keep_at_least(c, n, best.logit + (p->min_p < 1 ? moe_log(p->min_p) : 0));
    if (p->top_p >= 1)
        return n;

    sort_best(c, n, n);
    size_t kept = 1;
    for (double sum = 1; kept < n && sum < wanted; kept++)
        sum += weight(c[kept], best, 1);
    return kept;
}

int32_t moe_sampler_pick(moe_sampler *s, const float *logits)
{
    load_candidates(s, logits);
    const candidate *c = s->candidates;
    candidate best = best_of(c, s->n_vocab);
    double temp = s->params.temp;
    if (temp <= 0 || isinf(best.logit))
        return best.id;

    size_t n = narrow(s, best);
    double target = next_uniform(&s->random_state) * total_weight(c, n, best, temp), sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum += weight(c[i], best, temp);
        if (sum > target)
            return c[i].id;
    }
    return best.id;
}
