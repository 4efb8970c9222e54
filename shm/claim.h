/* Guided scheduling: threads claim runs of work from a list, long at first and then shorter, to finish together. */
#ifndef MOE_SHM_CLAIM_H
#define MOE_SHM_CLAIM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int units;
    int64_t unit_cost;  /* at least 1 */
    int64_t cost_after; /* set by moe_work_prepare */
} moe_work_item;

/* How far the list is claimed. Zero before the first claim. */
typedef struct {
    _Alignas(64) _Atomic uint64_t next;
} moe_work_cursor;

/* Consecutive units of one item. */
typedef struct {
    int item, first, count;
} moe_claim;

void moe_work_prepare(moe_work_item *items, int n_items);

/* Thread-safe. Returns false once all is claimed. */
bool moe_work_claim(const moe_work_item *items, int n_items, moe_work_cursor *cursor, int threads, int max_units,
                    moe_claim *out);

typedef struct {
    int first, count;
} moe_row_share;

/*
 * The rows from fraction `from` to fraction `to` of a matrix, cut at multiples of the 16 rows that are packed together.
 * The rounding varies with `salt`, such as the layer, so that over many matrices each share averages out right.
 */
moe_row_share moe_share_rows(int rows, double from, double to, int salt);

#endif
