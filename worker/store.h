/* Which half of which expert has which slot, and which is the next to lose it. Not thread-safe. */
#ifndef MOE_WORKER_STORE_H
#define MOE_WORKER_STORE_H

#include "worker/shard.h"

/* Of a matrix. Rows that have landed are RAW until one thread has repacked or verified them. */
typedef enum { MOE_ABSENT, MOE_READING, MOE_RAW, MOE_BUSY, MOE_READY } moe_readiness;

/* Half an expert: gate and up, or down alone. */
typedef struct moe_entry {
    struct moe_entry *colder, *hotter; /* NULL while it may not lose its slot, or has none */
    int32_t slot;                      /* -1 for none */
    int32_t layer, expert, half;
    _Atomic uint8_t state[2];
    bool verified[2];

    /* The rest is the cache's. */
    bool prefetched, transient;
    uint8_t reads;
    int32_t pending;
    uint32_t expected;
} moe_entry;

typedef struct {
    moe_entry ends; /* closes the ring of entries that may lose their slot */
    int usable, first_free;
} moe_store_class;

typedef struct {
    moe_shard *shard;
    moe_entry *entries; /* [layer][expert][half] */
    int n_entries;
    moe_entry **tenants; /* [slot] */
    moe_store_class *classes;
} moe_store;

/* Takes over what an earlier process left ready in the shard. Call moe_store_resize next. */
moe_status moe_store_open(moe_shard *shard, moe_store *s, moe_error *err);

static inline moe_entry *moe_store_entry(const moe_store *s, int layer, int expert, int half)
{
    return &s->entries[((size_t)layer * s->shard->exchange->n_experts + expert) * MOE_HALVES + half];
}

static inline int moe_entry_matrices(const moe_entry *e)
{
    return e->half == MOE_FIRST_HALF ? 2 : 1;
}

/* Here and below, `i` counts the entry's own matrices. */
static inline moe_extent moe_store_extent(const moe_store *s, const moe_entry *e, int i)
{
    return moe_shard_extent(s->shard, e->layer, e->expert, e->half == MOE_FIRST_HALF ? i : MOE_DOWN);
}

/* Whether the worker has any rows of it. */
bool moe_store_has_rows(const moe_store *s, const moe_entry *e);

uint8_t *moe_store_region(const moe_store *s, const moe_entry *e, int i);

/* Gives `e` a slot that has never been used, if there is one. Commit it before writing to it; that is thread-safe. */
bool moe_store_take_free(moe_store *s, moe_entry *e);
void moe_store_commit(const moe_store *s, const moe_entry *e);

/* Commits one of `parts` of the usable slots. Thread-safe. */
void moe_store_commit_part(const moe_store *s, int part, int parts);

/* The entry whose slot `e` would get, or NULL; and the handover. */
moe_entry *moe_store_coldest(const moe_store *s, const moe_entry *e);
void moe_store_replace(moe_store *s, moe_entry *victim, moe_entry *e);

/* Puts an entry with a slot at one end of the ring, or takes it out if it is in. */
void moe_store_offer(moe_store *s, moe_entry *e, bool hot);
void moe_store_withdraw(moe_entry *e);

/* Tells a later process what the slot holds: all of its entry, nothing of use, or the target of a read. Thread-safe. */
typedef enum { MOE_LABEL_READY, MOE_LABEL_EMPTY, MOE_LABEL_READING } moe_label;
void moe_store_label(const moe_store *s, const moe_entry *e, moe_label label);

/* Evicts what lies beyond the slots that `share` allows, and gives that memory back. No read may be under way. */
void moe_store_resize(moe_store *s, double share);

#endif
