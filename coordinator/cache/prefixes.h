/*
 * Sequences that are kept for later jobs that begin alike. An entry serves any length from moe_sequence_earliest to its
 * own: all of them with full attention, and with a sliding window or recurrent state only those at its end.
 */
#ifndef MOE_CACHE_PREFIXES_H
#define MOE_CACHE_PREFIXES_H

#include "coordinator/cache/cache.h"

#include <stdbool.h>

enum { MOE_MAX_PREFIXES = 256 };

typedef struct {
    moe_sequence *sequence;
    int32_t *ids; /* one for each of its positions */
} moe_prefix;

/* Starts as {0}. */
typedef struct {
    int count;
    moe_prefix entries[MOE_MAX_PREFIXES]; /* the least recently used first */
} moe_prefixes;

typedef struct {
    const moe_sequence *sequence; /* NULL if nothing is of use; valid until the next keep or evict */
    int usable;                   /* of its positions */
    int common;                   /* the most tokens that any entry shares, usable or not */
} moe_prefix_match;

/* The number of leading tokens that are equal, up to `most`. */
int moe_common_length(const int32_t *a, const int32_t *b, int most);

moe_prefix_match moe_prefixes_find(const moe_prefixes *p, const int32_t *ids, int count);

/* Marks the entry that holds `sequence`, if there is one, as the most recently used. */
void moe_prefixes_touch(moe_prefixes *p, const moe_sequence *sequence);

/* Takes `sequence`, whose tokens are `ids`. It is closed if it adds nothing, or if memory is short. */
void moe_prefixes_keep(moe_prefixes *p, moe_sequence *sequence, const int32_t *ids);

/* Drops the least recently used entry. Returns false if there is none. */
bool moe_prefixes_evict(moe_prefixes *p);

#endif
