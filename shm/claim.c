#include "shm/claim.h"

#include "base/numbers.h"

#include <assert.h>
#include <string.h>

void moe_work_prepare(moe_work_item *items, int n_items)
{
    int64_t cost = 0;
    for (int i = n_items - 1; i >= 0; i--) {
        assert(items[i].units >= 0 && items[i].unit_cost >= 1); /* a claim divides by the cost */
        items[i].cost_after = cost;
        cost += items[i].units * items[i].unit_cost;
    }
}

/* A claim takes half of a thread's share of what is left, and a series a quarter of all that is left. */
static bool begin_next_series(moe_claimer *c, int threads)
{
    moe_claim *at = &c->series.first;
    at->first += c->series.length * at->count;
    c->series.index += c->series.length;
    c->series.length = 0;
    for (; at->item < c->n_items && at->first >= c->items[at->item].units; at->item++)
        at->first = 0;
    if (at->item == c->n_items)
        return false;
    const moe_work_item *item = &c->items[at->item];
    int left = item->units - at->first;
    int64_t count = threads == 1 ? left : (left + item->cost_after / item->unit_cost) / (2 * threads);
    at->count = (int)moe_max(1, moe_min(count, moe_min(left, c->max_units)));
    c->series.length = at->count == 1 ? left : (int)moe_max(1, moe_min(threads / 2, left / at->count));
    return true;
}

static bool find_claim(moe_claimer *c, int threads, int index, moe_claim *out)
{
    if (index < c->series.index)
        memset(&c->series, 0, sizeof c->series);
    while (index >= c->series.index + c->series.length) {
        if (!begin_next_series(c, threads)) {
            c->n_claims = c->series.index;
            return false;
        }
    }
    *out = c->series.first;
    out->first += (index - c->series.index) * out->count;
    return true;
}

static int index_of(const moe_claimer *c, const moe_work_queue *q, int threads, int nth)
{
    return nth / q->n_threads * threads + q->first_thread - c->queues->first_thread + nth % q->n_threads;
}

/* The load keeps threads that find nothing left from taking the cache line from each other. */
bool moe_work_claim(moe_claimer *c, moe_claim *out)
{
    const moe_work_queue *last = &c->queues[c->n_queues - 1];
    int threads = last->first_thread + last->n_threads - c->queues->first_thread;
    for (; c->emptied < c->n_queues; c->emptied++) {
        moe_work_queue *q = &c->queues[(c->own_queue + c->emptied) % c->n_queues];
        if (c->emptied && index_of(c, q, threads, atomic_load_explicit(&q->taken, memory_order_relaxed)) >= c->n_claims)
            continue;
        int nth = atomic_fetch_add_explicit(&q->taken, 1, memory_order_relaxed);
        if (find_claim(c, threads, index_of(c, q, threads, nth), out))
            return true;
    }
    return false;
}

static int cut_at(int rows, double fraction, double rounding)
{
    enum { GROUP_ROWS = 16 };
    int cut = (int)(fraction * rows / GROUP_ROWS + rounding) * GROUP_ROWS;
    return fraction > 1 - 1e-9 || cut > rows ? rows : cut;
}

moe_row_share moe_share_rows(int rows, double from, double to, int salt)
{
    /* Multiples of the golden ratio fill the unit interval evenly. The margins keep an exact cut exact. */
    double rounding = 0.001 + 0.998 * 0x1p-32 * (0x80000000U + (uint32_t)salt * 0x9e3779b9U);
    int first = cut_at(rows, from, rounding);
    return (moe_row_share){first, cut_at(rows, to, rounding) - first};
}
