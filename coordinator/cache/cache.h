/*
 * The paged KV cache, and the sequences that use it. Not thread-safe.
 *
 * A page holds one attention chunk of every layer and KV head. Sequences share pages, and copy one only to append to
 * it. A snapshot is a fork that is left alone; rolling back to it is moe_sequence_assign.
 */
#ifndef MOE_CACHE_CACHE_H
#define MOE_CACHE_CACHE_H

#include "base/affinity.h"
#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct moe_cache moe_cache;
typedef struct moe_sequence moe_sequence;

/* Where a sequence's values first stopped being finite. `place` is 0 while they are sound; faults.c has the others. */
typedef struct {
    int place, position;
} moe_fault;

/* Asked before the cache takes more memory. */
typedef struct {
    moe_status (*reserve)(void *context, size_t bytes, moe_error *err);
    void *context;
} moe_cache_guard;

/* Pages are striped over the nodes of `affinity`, which is borrowed. `state_bytes` is a sequence's recurrent state. */
moe_status moe_cache_open(size_t page_bytes, size_t state_bytes, const moe_affinity *affinity, moe_cache_guard guard,
                          moe_cache **out, moe_error *err);

/* Accepts NULL. Close the sequences first. */
void moe_cache_close(moe_cache *c);

/* Of one page, and of one sequence's recurrent state (0 if the model has none). */
size_t moe_cache_page_bytes(const moe_cache *c);
size_t moe_cache_state_bytes(const moe_cache *c);

/* Of the pages and states that sequences hold now. */
size_t moe_cache_used_bytes(const moe_cache *c);

/* The most memory that the cache has now, free pages included. Thread-safe. */
size_t moe_cache_bytes(const moe_cache *c);

/* What that is for one sequence of `positions` and a snapshot of it. */
size_t moe_cache_bytes_for(size_t page_bytes, size_t state_bytes, int positions, int n_nodes);

/* Gives back the memory of slabs of pages that are all free. */
void moe_cache_trim(moe_cache *c);

/* An empty sequence, with a state of zeros. */
moe_status moe_sequence_open(moe_cache *c, moe_sequence **out, moe_error *err);

/* Accepts NULL. */
void moe_sequence_close(moe_sequence *s);

moe_status moe_sequence_fork(const moe_sequence *s, moe_sequence **out, moe_error *err);

/* Makes `s` continue from where `source` stands. A failure leaves `s` as it was. */
moe_status moe_sequence_assign(moe_sequence *s, const moe_sequence *source, moe_error *err);

/* Forgets the positions from `length` on. Recurrent state cannot be wound back, so with any use a snapshot instead. */
void moe_sequence_truncate(moe_sequence *s, int length);

int moe_sequence_length(const moe_sequence *s);
void *moe_sequence_state(const moe_sequence *s);

/* Forks inherit it, and it is forgotten with its position. */
moe_fault *moe_sequence_fault(moe_sequence *s);

/* Adds one position, in a page that `s` alone may write. */
moe_status moe_sequence_extend(moe_sequence *s, moe_error *err);

/* Any thread may call these while the sequence does not change. Each page lies in the node after the one before. */
int moe_sequence_node(const moe_sequence *s, int chunk);
uint8_t *moe_sequence_page(const moe_sequence *s, int chunk);

#endif
