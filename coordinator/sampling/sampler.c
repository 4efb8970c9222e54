#include "coordinator/sampling/sampler.h"

#include "base/bytes.h"
#include "base/heap.h"
#include "coordinator/sampling/odds.h"
#include "kernels/mathf.h"

#include <inttypes.h>
#include <math.h>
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

typedef moe_candidate candidate;

typedef struct {
    int32_t id;
    uint32_t count;
} tally;

/* A token this many nats below the best that a filter allows is not worth asking about. */
enum { REACH = 30 };

struct moe_sampler {
    moe_sampling params;
    const moe_tokens *end_tokens;
    uint64_t seed;
    int32_t recent[MOE_PENALTY_WINDOW]; /* a ring */
    size_t n_accepted;                  /* the prompt's tokens included */
    uint64_t n_replied;
    moe_bytes tallies; /* of the reply's tokens, if a penalty needs them */
    int32_t n_vocab;
    candidate *candidates; /* [n_vocab], borrowed */
};

static uint64_t fresh_seed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return ((uint64_t)now.tv_sec * 1000000000 + now.tv_nsec) ^ (uint64_t)getpid() << 40;
}

/* SplitMix64's output number `index`, scaled to [0, 1). */
static double uniform(uint64_t seed, uint64_t index)
{
    uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

moe_status moe_sampler_open(const moe_sampling *params, int32_t n_vocab, const moe_tokens *end_tokens,
                            moe_candidate *scratch, moe_sampler **out, moe_error *err)
{
    *out = NULL;
    for (size_t i = 0; i < params->n_biases; i++)
        if (params->biases[i].id < 0 || params->biases[i].id >= n_vocab)
            return moe_fail(err, MOE_EINPUT, "logit_bias: %" PRId32 " is outside the vocabulary of %" PRId32 " tokens",
                            params->biases[i].id, n_vocab);
    *out = moe_alloc(sizeof **out);
    if (!*out)
        return moe_fail(err, MOE_ENOMEM, "out of memory for the sampler");
    **out = (moe_sampler){
        .params = *params,
        .end_tokens = end_tokens,
        .seed = params->seed < 0 ? fresh_seed() : (uint64_t)params->seed,
        .n_vocab = n_vocab,
        .candidates = scratch,
    };
    return MOE_OK;
}

void moe_sampler_close(moe_sampler *s)
{
    if (s)
        moe_bytes_free(&s->tallies);
    moe_free(s);
}

void moe_sampler_accept_prompt(moe_sampler *s, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= 0 && ids[i] < s->n_vocab)
            s->recent[s->n_accepted++ % MOE_PENALTY_WINDOW] = ids[i];
}

static void count_token(moe_sampler *s, int32_t id)
{
    tally *tallies = (tally *)s->tallies.data;
    for (size_t i = 0; i < s->tallies.length / sizeof *tallies; i++) {
        if (tallies[i].id == id) {
            tallies[i].count++;
            return;
        }
    }
    moe_bytes_add(&s->tallies, &(tally){id, 1}, sizeof(tally));
}

moe_status moe_sampler_accept(moe_sampler *s, int32_t id, moe_error *err)
{
    moe_sampler_accept_prompt(s, &id, 1);
    s->n_replied++;
    if ((s->params.presence_penalty != 0 || s->params.frequency_penalty != 0) && id >= 0 && id < s->n_vocab)
        count_token(s, id);
    return s->tallies.failed ? moe_fail(err, MOE_ENOMEM, "out of memory for the sampler") : MOE_OK;
}

static void shift(candidate *c, float amount)
{
    if (isfinite(c->logit))
        c->logit += amount;
}

/* Each token in the window is penalised once, however often it came. */
static void penalise_recent(moe_sampler *s)
{
    float penalty = (float)s->params.repeat_penalty;
    for (size_t i = 0; penalty != 1 && i < s->n_accepted && i < MOE_PENALTY_WINDOW; i++) {
        size_t first = 0;
        while (s->recent[first] != s->recent[i])
            first++;
        float *logit = &s->candidates[s->recent[i]].logit;
        if (first == i && isfinite(*logit))
            *logit = *logit > 0 ? *logit / penalty : *logit * penalty;
    }
}

/* Fills the candidates in the order of their ids. */
static void load_candidates(moe_sampler *s, const float *logits)
{
    const moe_sampling *p = &s->params;
    candidate *c = s->candidates;
    for (int32_t id = 0; id < s->n_vocab; id++)
        c[id] = (candidate){isnan(logits[id]) ? -INFINITY : logits[id], id};
    for (size_t i = 0; i < p->n_biases; i++)
        shift(&c[p->biases[i].id], p->biases[i].bias);
    for (size_t i = 0; p->banned && i < p->banned->count; i++)
        c[p->banned->ids[i]].logit = -INFINITY;
    for (size_t i = 0; p->ignore_eos && i < s->end_tokens->count; i++)
        if (s->end_tokens->ids[i] < s->n_vocab)
            c[s->end_tokens->ids[i]].logit = -INFINITY;
    penalise_recent(s);
    const tally *tallies = (const tally *)s->tallies.data;
    for (size_t i = 0; i < s->tallies.length / sizeof *tallies; i++)
        shift(&c[tallies[i].id], (float)-(p->presence_penalty + p->frequency_penalty * tallies[i].count));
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
    return moe_odds((float)(((double)c.logit - best.logit) / temp));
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
static size_t narrow(moe_sampler *s, size_t n, candidate best)
{
    const moe_sampling *p = &s->params;
    candidate *c = s->candidates;
    if (p->top_k > 0 && (size_t)p->top_k < n) {
        sort_best(c, n, p->top_k);
        n = p->top_k;
    }

    /* Top-p and min-p both cut off a tail. Once top-p has its total, min-p can go first and leave less to sort. */
    double total = p->top_p < 1 ? total_weight(c, n, best, 1) : 0, wanted = p->top_p * total;
    if (p->min_p > 0)
        n = keep_at_least(c, n, best.logit + (p->min_p < 1 ? moe_log(p->min_p) : 0));
    if (p->top_p >= 1)
        return n;

    /* Candidates lighter than an even share of the tail cannot outweigh it together, so they need no sorting. */
    n = keep_at_least(c, n, best.logit + moe_log(fmin((total - wanted) / (double)n, 1) / 2));
    sort_best(c, n, n);
    size_t kept = 1;
    for (double sum = 1; kept < n && sum < wanted; kept++)
        sum += weight(c[kept], best, 1);
    return kept;
}

/* Picks among the first `n` candidates. */
static int32_t draw(moe_sampler *s, size_t n, uint64_t seed)
{
    const candidate *c = s->candidates;
    candidate best = best_of(c, n);
    double temp = s->params.temp;
    if (temp <= 0 || isinf(best.logit))
        return best.id;

    n = narrow(s, n, best);
    double target = uniform(seed, s->n_replied) * total_weight(c, n, best, temp), sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum += weight(c[i], best, temp);
        if (sum > target)
            return c[i].id;
    }
    return best.id;
}

int32_t moe_sampler_pick(moe_sampler *s, const float *logits)
{
    load_candidates(s, logits);
    return draw(s, s->n_vocab, s->seed);
}

/* Moves allowed candidates to the front and counts them. It asks about ever lower bands of logits, until the rest
 * cannot matter. */
static size_t gather_allowed(moe_sampler *s, moe_token_filter *allows, void *context)
{
    const moe_sampling *p = &s->params;
    candidate *c = s->candidates;
    size_t n = s->n_vocab, kept = 0, enough = p->temp <= 0 ? 1 : p->top_k > 0 ? (size_t)p->top_k : n;
    double reach = p->top_p >= 1 && p->min_p > 0 ? -moe_log(p->min_p) : REACH * fmax(p->temp, 1);
    float top = best_of(c, n).logit, ceiling = NAN;
    for (int depth = 2;; depth += depth / 2) {
        float bottom = depth < 2 * REACH ? top - (float)depth : -INFINITY;
        for (size_t i = kept; i < n; i++) {
            candidate item = c[i];
            if (item.logit >= bottom && !(item.logit >= ceiling) && allows(context, item.id)) {
                c[i] = c[kept];
                c[kept++] = item;
            }
        }
        if (bottom == -INFINITY || kept >= enough || (kept && bottom <= best_of(c, kept).logit - reach))
            return kept;
        ceiling = bottom;
    }
}

int32_t moe_sampler_pick_allowed(moe_sampler *s, const float *logits, moe_token_filter *allows, void *context)
{
    const moe_sampling *p = &s->params;
    if (!allows)
        return moe_sampler_pick(s, logits);

    /* Where no step cuts a tail, an unconstrained draw that is allowed has the right distribution. */
    if (p->temp <= 0 || (p->top_k <= 0 && p->top_p >= 1 && p->min_p <= 0)) {
        int32_t id = moe_sampler_pick(s, logits);
        if (allows(context, id))
            return id;
    } else {
        load_candidates(s, logits);
    }
    size_t n = gather_allowed(s, allows, context);
    return n ? draw(s, n, ~s->seed) : -1;
}
