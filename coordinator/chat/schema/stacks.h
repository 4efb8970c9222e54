/*
 * Sets of call stacks: all the ways in which a text so far can be read by a grammar.
 *
 * A set lists its top frames, and each frame names the set of stacks below it. Stacks with the same top are merged and
 * equal sets are stored once, so a grammar that is ambiguous at each level of nesting does not multiply them.
 *
 * The pool counts work in units of a few nanoseconds, or of two bytes stored. A set is charged as if it were new, so
 * the count does not depend on what the pool holds. After a failure the functions do nothing.
 */
#ifndef MOE_CHAT_SCHEMA_STACKS_H
#define MOE_CHAT_SCHEMA_STACKS_H

#include "coordinator/chat/schema/grammar.h"

typedef int32_t moe_stacks;

/* No stack at all; and only the empty one, whose single frame is MOE_RETURN. */
enum { MOE_NO_STACKS = -1, MOE_EMPTY_STACK };

/* The most work for one token, and the most frames in hand at once. */
enum { MOE_MAX_TOKEN_WORK = 1 << 23, MOE_MAX_FRAMES = 1 << 17 };

typedef struct {
    moe_node node;
    int32_t count;    /* of a repeat's rounds so far */
    moe_stacks below; /* where to go on when the node's rule returns */
} moe_frame;

#define MOE_LIST(type)           \
    struct {                     \
        type *at;                \
        int32_t count, capacity; \
    }

typedef struct {
    int32_t first, count;
} moe_frame_range;

/* Starts as {0} but for `steps`. */
typedef struct {
    const moe_grammar_step *steps;
    moe_status status; /* MOE_EINPUT beyond a limit, or MOE_ENOMEM */
    int64_t work;      /* the owner clears it for each token */
    MOE_LIST(moe_frame) frames, pending;
    MOE_LIST(moe_frame_range) sets;
    MOE_LIST(moe_stacks) cells; /* a hash table of the sets */
} moe_stack_pool;

void moe_stacks_free(moe_stack_pool *p);

/* Fails the pool unless a limit is kept. Returns whether the pool is still good. */
static inline bool moe_stacks_require(moe_stack_pool *p, bool is_within_limit)
{
    if (!is_within_limit && p->status == MOE_OK)
        p->status = MOE_EINPUT;
    return p->status == MOE_OK;
}

static inline bool moe_stacks_spend(moe_stack_pool *p, int64_t work)
{
    return moe_stacks_require(p, (p->work += work) <= MOE_MAX_TOKEN_WORK);
}

/* Charges for sorting, and sorts. */
void moe_stacks_sort(moe_stack_pool *p, void *items, int32_t count, size_t item_bytes,
                     int (*compare)(const void *, const void *));

/* Makes room for `total` items in a list, or fails the pool. Yields whether the pool is still good. */
#define MOE_RESERVE(p, list, total)                                                                      \
    ((total) > (list).capacity                                                                           \
         ? (void)((list).at = moe_stacks_grow(p, (list).at, &(list).capacity, total, sizeof *(list).at)) \
         : (void)0,                                                                                      \
     (p)->status == MOE_OK)
void *moe_stacks_grow(moe_stack_pool *p, void *items, int32_t *capacity, int32_t total, size_t item_bytes);

/* Adds to a list of work in hand, which holds at most MOE_MAX_FRAMES. */
#define MOE_APPEND(p, list, item)                                                                           \
    do {                                                                                                    \
        if (moe_stacks_require(p, (list).count < MOE_MAX_FRAMES) && MOE_RESERVE(p, list, (list).count + 1)) \
            (list).at[(list).count++] = (item);                                                             \
    } while (0)

/* Adds a frame to the set that is being made. One of MOE_RETURN stands for the stacks below it. */
void moe_stacks_add(moe_stack_pool *p, moe_frame frame);

/* The set of the frames added since the last one, or MOE_NO_STACKS if there are none. */
moe_stacks moe_stacks_make(moe_stack_pool *p);

/* A set that is in use, in a list of all such. */
typedef struct moe_stack_root {
    moe_stacks stacks;
    struct moe_stack_root *next;
} moe_stack_root;

/* Drops the sets that no root leads to, and renumbers the others. */
void moe_stacks_collect(moe_stack_pool *p, moe_stack_root *roots);

/* The memory that the sets take, without room to grow. */
size_t moe_stacks_bytes(const moe_stack_pool *p);

static inline uint32_t moe_frame_hash(uint32_t seed, moe_frame f)
{
    uint64_t h = ((uint64_t)(uint32_t)f.node << 32 | (uint32_t)f.below) * 0x9e3779b97f4a7c15;
    return (uint32_t)((h ^ h >> 32 ^ ((uint64_t)seed << 20) ^ (uint32_t)f.count) * 0xbf58476d1ce4e5b9 >> 32);
}

#endif
