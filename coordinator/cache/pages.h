/* Hands out pages of one size, each on a chosen NUMA node. They come from slabs, so that they can share huge pages. */
#ifndef MOE_CACHE_PAGES_H
#define MOE_CACHE_PAGES_H

#include "base/memory.h"

typedef struct moe_page {
    uint8_t *data;
    int users, node;
    struct moe_page *next_free;
} moe_page;

/* The caller sets the first two, and zeros the rest. */
typedef struct {
    size_t page_bytes;
    int slab_pages;
    size_t n_used;
    _Atomic size_t held_bytes;
    struct moe_slab *slabs;
    moe_page *free[MOE_MAX_NODES];
} moe_pages;

/* Makes `slab_pages` more pages free on a node. */
moe_status moe_pages_grow(moe_pages *p, const moe_affinity *affinity, int node, moe_error *err);

/* The node must have a free page. It starts with one user. */
moe_page *moe_pages_take(moe_pages *p, int node);

/* Takes one user away. */
void moe_pages_release(moe_pages *p, moe_page *page);

/* Unmaps the slabs whose pages are all free. */
void moe_pages_trim(moe_pages *p);

#endif
