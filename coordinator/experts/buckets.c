#include "coordinator/experts/buckets.h"

#include <assert.h>
#include <string.h>

/* Fewer choices than this are sorted in less time than a dispatch takes. */
enum { MIN_PART_CHOICES = 512 };

typedef struct {
    const moe_sorter *sorter;
    const int32_t *experts;
    int choices, parts;
} sorting;

static int part_start(const sorting *s, int part)
{
    return (int)((int64_t)s->choices * part / s->parts);
}

static int32_t *counts_of(const sorting *s, int part)
{
    return s->sorter->counts + part * s->sorter->x->n_experts;
}

static void count(void *context, int part)
{
    const sorting *s = context;
    if (part >= s->parts)
        return;
    int32_t *counts = memset(counts_of(s, part), 0, s->sorter->x->n_experts * sizeof *counts);
    for (int i = part_start(s, part), end = part_start(s, part + 1); i < end; i++)
        if (s->experts[i] >= 0)
            counts[s->experts[i]]++;
}

/* Turns each count into the first row of its part and expert. */
static void list_buckets(const sorting *s)
{
    moe_exchange *x = s->sorter->x;
    int n_buckets = 0;
    for (int expert = 0, row = 0; expert < x->n_experts; expert++) {
        int first = row;
        for (int part = 0; part < s->parts; part++) {
            int32_t *cell = counts_of(s, part) + expert, tokens = *cell;
            *cell = row;
            row += tokens;
        }
        if (row > first)
            x->buckets[n_buckets++] = (moe_bucket){expert, first, row - first};
    }
    x->n_buckets = n_buckets;
}

static void scatter(void *context, int part)
{
    const sorting *s = context;
    if (part >= s->parts)
        return;
    moe_exchange *x = s->sorter->x;
    int32_t *next_row = counts_of(s, part), *bucket_tokens = moe_exchange_at(x, x->bucket_tokens_at);
    for (int i = part_start(s, part), end = part_start(s, part + 1); i < end; i++) {
        int row = s->sorter->rows[i] = s->experts[i] < 0 ? -1 : next_row[s->experts[i]]++;
        if (row >= 0)
            bucket_tokens[row] = i / s->sorter->top_k;
    }
}

static void for_parts(sorting *s, moe_team *team, void (*task)(void *context, int part))
{
    if (s->parts == 1)
        task(s, 0);
    else
        moe_team_run(team, task, s);
}

void moe_sort_choices(const moe_sorter *s, const int32_t *experts, int n_tokens, moe_team *team)
{
    sorting job = {s, experts, n_tokens * s->top_k, 1};
    assert(n_tokens <= s->x->max_tokens && job.choices <= s->x->max_choices); /* the exchange has a row for each */
    while (job.parts < s->x->n_cores && job.parts < MOE_MAX_SORT_PARTS &&
           (job.parts + 1) * MIN_PART_CHOICES <= job.choices)
        job.parts++;
    for_parts(&job, team, count);
    list_buckets(&job);
    for_parts(&job, team, scatter);
}
