#include "coordinator/chat/schema/stacks.h"

#include "base/heap.h"

#include <stdlib.h>
#include <string.h>

enum { SET_WORK = 20, FRAME_WORK = 6, COMPARISON_WORK = 2, FIRST_CELLS = 64, MAX_MERGE_DEPTH = 512 };

void moe_stacks_free(moe_stack_pool *p)
{
    moe_free(p->frames.at);
    moe_free(p->pending.at);
    moe_free(p->sets.at);
    moe_free(p->cells.at);
}

void *moe_stacks_grow(moe_stack_pool *p, void *items, int32_t *capacity, int32_t total, size_t item_bytes)
{
    if (p->status != MOE_OK)
        return items;
    total += total / 4 + 16;
    void *grown = moe_realloc(items, total * item_bytes);
    if (!grown) {
        p->status = MOE_ENOMEM;
        return items;
    }
    *capacity = total;
    return grown;
}

void moe_stacks_sort(moe_stack_pool *p, void *items, int32_t count, size_t item_bytes,
                     int (*compare)(const void *, const void *))
{
    if (count > 1 && moe_stacks_spend(p, (int64_t)COMPARISON_WORK * count * (32 - __builtin_clz(count))))
        qsort(items, count, item_bytes, compare);
}

static moe_stacks *cell_of(const moe_stack_pool *p, const moe_frame *frames, int32_t count)
{
    uint32_t hash = 0;
    for (int32_t i = 0; i < count; i++)
        hash = moe_frame_hash(hash, frames[i]);
    for (;; hash++) {
        moe_stacks *cell = &p->cells.at[hash & (p->cells.count - 1)];
        if (*cell == MOE_NO_STACKS)
            return cell;
        moe_frame_range set = p->sets.at[*cell];
        if (set.count == count && memcmp(p->frames.at + set.first, frames, count * sizeof *frames) == 0)
            return cell;
    }
}

/* Rebuilds the hash table, with room for one more set. */
static void index_sets(moe_stack_pool *p)
{
    int32_t n_cells = FIRST_CELLS;
    while (n_cells <= 2 * p->sets.count)
        n_cells *= 2;
    if (!MOE_RESERVE(p, p->cells, n_cells))
        return;
    p->cells.count = n_cells;
    memset(p->cells.at, MOE_NO_STACKS, n_cells * sizeof *p->cells.at);
    for (moe_stacks s = 0; s < p->sets.count; s++)
        *cell_of(p, p->frames.at + p->sets.at[s].first, p->sets.at[s].count) = s;
}

static moe_stacks intern(moe_stack_pool *p, const moe_frame *frames, int32_t count)
{
    if (p->cells.count <= 2 * p->sets.count)
        index_sets(p);
    if (!moe_stacks_spend(p, SET_WORK + (int64_t)FRAME_WORK * count))
        return MOE_NO_STACKS;
    moe_stacks *cell = cell_of(p, frames, count);
    if (*cell == MOE_NO_STACKS && MOE_RESERVE(p, p->sets, p->sets.count + 1) &&
        MOE_RESERVE(p, p->frames, p->frames.count + count)) {
        memcpy(p->frames.at + p->frames.count, frames, count * sizeof *frames);
        p->sets.at[(*cell = p->sets.count++)] = (moe_frame_range){p->frames.count, count};
        p->frames.count += count;
    }
    return *cell;
}

void moe_stacks_add(moe_stack_pool *p, moe_frame frame)
{
    if (moe_stacks_spend(p, 1))
        MOE_APPEND(p, p->pending, frame);
}

/* Replaces each pending MOE_RETURN with the frames of the set below it. */
static void unwind(moe_stack_pool *p, int32_t start)
{
    for (int32_t i = start, end = p->pending.count; i < end && p->status == MOE_OK; i++) {
        if (p->pending.at[i].node != MOE_RETURN)
            continue;
        moe_frame_range set = p->sets.at[p->pending.at[i].below];
        p->pending.at[i] = p->frames.at[set.first];
        for (int32_t k = 1; k < set.count; k++)
            moe_stacks_add(p, p->frames.at[set.first + k]);
    }
}

static int by_node_and_below(const void *first, const void *second)
{
    const moe_frame *a = first, *b = second;
    return a->node != b->node ? a->node - b->node : a->below != b->below ? a->below - b->below : a->count - b->count;
}

static int by_node_and_count(const void *first, const void *second)
{
    const moe_frame *a = first, *b = second;
    return a->node != b->node ? a->node - b->node : a->count - b->count;
}

/*
 * Of frames that differ only in a repeat's count, one may allow all that the others do: the highest if the repeat has
 * no maximum, and otherwise the lowest that has reached the minimum. This keeps repeats of repeats small.
 */
static void drop_redundant(moe_stack_pool *p, int32_t start)
{
    moe_frame *f = p->pending.at;
    moe_stacks_sort(p, f + start, p->pending.count - start, sizeof *f, by_node_and_below);
    int32_t last = start;
    for (int32_t i = start + 1; i < p->pending.count; i++) {
        const moe_grammar_step *step = &p->steps[f[i].node];
        bool is_alike = f[i].node == f[last].node && f[i].below == f[last].below;
        if (is_alike && (f[i].count == f[last].count || step->high == MOE_UNBOUNDED))
            f[last] = f[i];
        else if (!is_alike || f[last].count < step->low)
            f[++last] = f[i];
    }
    p->pending.count = last + 1;
}

/* NOLINTBEGIN(misc-no-recursion): to at most MAX_MERGE_DEPTH. */
static moe_stacks make_from(moe_stack_pool *p, int32_t start, int depth);

/* Leaves one frame for each node and count, over the union of what was below them. */
static void merge_alike(moe_stack_pool *p, int32_t start, int depth)
{
    int32_t end = p->pending.count, kept = start;
    moe_stacks_sort(p, p->pending.at + start, end - start, sizeof(moe_frame), by_node_and_count);
    for (int32_t i = start; i < end && p->status == MOE_OK;) {
        moe_frame top = p->pending.at[i];
        for (; i < end && by_node_and_count(&top, &p->pending.at[i]) == 0; i++)
            moe_stacks_add(p, (moe_frame){MOE_RETURN, 0, p->pending.at[i].below});
        top.below = make_from(p, end, depth + 1);
        p->pending.at[kept++] = top;
    }
    p->pending.count = kept;
}

static bool is_in_order(const moe_frame *frames, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (frames[i].node <= (i ? frames[i - 1].node : MOE_RETURN))
            return false;
    return true;
}

/* Takes the pending frames from `start` on. */
static moe_stacks make_from(moe_stack_pool *p, int32_t start, int depth)
{
    int32_t count = p->pending.count - start;
    if (!moe_stacks_require(p, depth < MAX_MERGE_DEPTH) || !count)
        return MOE_NO_STACKS;
    if (count == 1 && p->pending.at[start].node == MOE_RETURN)
        return p->pending.at[--p->pending.count].below;
    if (!is_in_order(p->pending.at + start, count)) {
        unwind(p, start);
        drop_redundant(p, start);
        if (!is_in_order(p->pending.at + start, p->pending.count - start))
            merge_alike(p, start, depth);
    }
    moe_stacks made = intern(p, p->pending.at + start, p->pending.count - start);
    p->pending.count = start;
    return made;
}
/* NOLINTEND(misc-no-recursion) */

moe_stacks moe_stacks_make(moe_stack_pool *p)
{
    if (!p->sets.count)
        intern(p, &(moe_frame){MOE_RETURN, 0, MOE_EMPTY_STACK}, 1);
    return make_from(p, 0, 0);
}

/* A set comes after all that are below it. So one pass down finds those in use, and one pass up moves them. */
void moe_stacks_collect(moe_stack_pool *p, moe_stack_root *roots)
{
    moe_stacks *moved_to = p->cells.at, n_sets = 0;
    memset(moved_to, MOE_NO_STACKS, p->sets.count * sizeof *moved_to);
    for (const moe_stack_root *r = roots; r; r = r->next)
        moved_to[r->stacks] = 0;
    for (moe_stacks s = p->sets.count; s-- > 0;)
        for (int32_t i = 0; moved_to[s] != MOE_NO_STACKS && i < p->sets.at[s].count; i++)
            moved_to[p->frames.at[p->sets.at[s].first + i].below] = 0;

    p->frames.count = 0;
    for (moe_stacks s = 0; s < p->sets.count; s++) {
        if (moved_to[s] == MOE_NO_STACKS)
            continue;
        moe_frame_range set = p->sets.at[s];
        p->sets.at[(moved_to[s] = n_sets++)] = (moe_frame_range){p->frames.count, set.count};
        for (int32_t i = 0; i < set.count; i++) {
            moe_frame f = p->frames.at[set.first + i];
            p->frames.at[p->frames.count++] = (moe_frame){f.node, f.count, moved_to[f.below]};
        }
    }
    for (moe_stack_root *r = roots; r; r = r->next)
        r->stacks = moved_to[r->stacks];
    p->sets.count = n_sets;
    index_sets(p);
}

size_t moe_stacks_bytes(const moe_stack_pool *p)
{
    return p->frames.count * sizeof *p->frames.at + p->sets.count * sizeof *p->sets.at +
           p->cells.count * sizeof *p->cells.at;
}
