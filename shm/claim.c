#include "shm/claim.h"

#include <assert.h>

void moe_work_prepare(moe_work_item *items, int n_items)
{
    int64_t cost = 0;
    for (int i = n_items - 1; i >= 0; i--) {
        assert(items[i].units >= 0 && items[i].unit_cost >= 1); /* a claim divides by the cost */
        items[i].cost_after = cost;
        cost += items[i].units * items[i].unit_cost;
    }
}

bool moe_work_claim(const moe_work_item *items, int n_items, moe_work_cursor *cursor, int threads, int max_units,
                    moe_claim *out)
{
    uint64_t seen = atomic_load_explicit(&cursor->next, memory_order_relaxed), next;
    do {
        int item = (int)(seen >> 32), first = (int)(uint32_t)seen;
        for (; item < n_items && first == items[item].units; item++)
            first = 0;
        if (item == n_items)
            return false;
        int left = items[item].units - first;
        int64_t count = threads == 1 ? left : (left + items[item].cost_after / items[item].unit_cost) / (2 * threads);
        count = count < 1 ? 1 : count > left ? left : count;
        *out = (moe_claim){item, first, count > max_units ? max_units : (int)count};
        next = (uint64_t)item << 32 | (uint32_t)(first + out->count);
    } while (!atomic_compare_exchange_weak(&cursor->next, &seen, next));
    return true;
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
