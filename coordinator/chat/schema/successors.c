#include "coordinator/chat/schema/successors.h"

#include "base/heap.h"

#include <string.h>
#include <sys/param.h>

enum { REACH_WORK = 2, HASH_WORK = 4, TABLE_WORK = 2, FIRST_CELLS = 64, FREE = -1 };

void moe_successors_free(moe_successors *s)
{
    moe_free(s->reached.at);
    moe_free(s->cells.at);
    moe_free(s->bytes.at);
    moe_free(s->calls.at);
}

static int32_t *cell_of(const moe_successors *s, moe_frame f)
{
    for (uint32_t hash = moe_frame_hash(0, f);; hash++) {
        int32_t *cell = &s->cells.at[hash & (s->cells.count - 1)];
        if (*cell == FREE || memcmp(&s->reached.at[*cell], &f, sizeof f) == 0)
            return cell;
    }
}

static bool grow_cells(moe_successors *s)
{
    int32_t n_cells = MAX(FIRST_CELLS, 2 * s->cells.count);
    if (!MOE_RESERVE(s->pool, s->cells, n_cells))
        return false;
    s->cells.count = n_cells;
    memset(s->cells.at, FREE, n_cells * sizeof *s->cells.at);
    for (int32_t i = 0; i < s->reached.count; i++)
        *cell_of(s, s->reached.at[i]) = i;
    return true;
}

static void reach(moe_successors *s, moe_frame f)
{
    moe_stack_pool *p = s->pool;
    const moe_grammar_step *step = &p->steps[f.node];
    if (!moe_stacks_spend(p, REACH_WORK) || !step->leads_on)
        return;
    if (step->kind == MOE_STEP_BYTE) {
        MOE_APPEND(p, s->bytes, ((moe_branch){{step->next, 0, f.below}, step->low, step->high}));
    } else if (moe_stacks_spend(p, HASH_WORK) && (2 * s->reached.count < s->cells.count || grow_cells(s))) {
        int32_t *cell = cell_of(s, f);
        if (*cell == FREE) {
            *cell = s->reached.count;
            MOE_APPEND(p, s->reached, f);
        }
    }
}

static void reach_tops(moe_successors *s, moe_stacks stacks)
{
    moe_frame_range set = s->pool->sets.at[stacks];
    for (int32_t i = 0; i < set.count; i++)
        reach(s, s->pool->frames.at[set.first + i]);
}

static moe_frame after_round(const moe_grammar_step *repeat, moe_frame f)
{
    if (++f.count == repeat->high)
        return (moe_frame){repeat->next, 0, f.below};
    if (repeat->high == MOE_UNBOUNDED)
        f.count = MIN(f.count, repeat->low);
    return f;
}

/* Goes on from the reached frames as far as a byte or a call. A rule may return only once it has taken a byte. */
static void follow(moe_successors *s, bool may_return)
{
    moe_stack_pool *p = s->pool;
    for (int32_t i = 0; i < s->reached.count && p->status == MOE_OK; i++) {
        moe_frame f = s->reached.at[i];
        const moe_grammar_step *step = &p->steps[f.node];
        if (step->kind == MOE_STEP_EITHER) {
            reach(s, (moe_frame){step->next, 0, f.below});
            reach(s, (moe_frame){step->other, 0, f.below});
        } else if (step->kind == MOE_STEP_REPEAT) {
            MOE_APPEND(p, s->calls, ((moe_branch){after_round(step, f), .low = step->other}));
            if (f.count >= step->low)
                reach(s, (moe_frame){step->next, 0, f.below});
        } else if (may_return) {
            s->complete = s->complete || f.below == MOE_EMPTY_STACK;
            reach_tops(s, f.below);
        }
    }
    s->reached.count = s->cells.count = 0;
}

static int by_rule(const void *first, const void *second)
{
    const moe_branch *a = first, *b = second;
    return a->low != b->low ? a->low - b->low : a->then.node - b->then.node;
}

/* Enters each rule once, over the set of all its callers. */
static void enter_rules(moe_successors *s)
{
    const moe_branch *calls = s->calls.at;
    moe_stacks_sort(s->pool, s->calls.at, s->calls.count, sizeof *calls, by_rule);
    for (int32_t i = 0; i < s->calls.count; i++) {
        moe_stacks_add(s->pool, calls[i].then);
        if (i + 1 == s->calls.count || calls[i + 1].low != calls[i].low)
            reach(s, (moe_frame){calls[i].low, 0, moe_stacks_make(s->pool)});
    }
    s->calls.count = 0;
}

/* Fills `next` from `low` on, for as long as the same branches take the bytes. Drops those that take no later one. */
static int take_run(moe_successors *s, int low)
{
    int end = 256;
    int32_t kept = 0;
    for (int32_t i = 0; i < s->bytes.count; i++) {
        moe_branch b = s->bytes.at[i];
        if (b.high < low)
            continue;
        if (b.low <= low)
            moe_stacks_add(s->pool, b.then);
        end = MIN(end, b.low <= low ? b.high + 1 : b.low);
        s->bytes.at[kept++] = b;
    }
    moe_stacks_spend(s->pool, s->bytes.count / 2 + TABLE_WORK * (end - low));
    s->bytes.count = kept;
    moe_stacks next = moe_stacks_make(s->pool);
    for (int byte = low; byte < end; byte++)
        s->next[byte] = next;
    return end;
}

bool moe_successors_find(moe_successors *s, moe_stacks from)
{
    s->complete = false;
    s->bytes.count = 0;
    reach_tops(s, from);
    follow(s, true);
    while (s->calls.count) {
        enter_rules(s);
        follow(s, false);
    }
    s->low = s->bytes.count ? 255 : 0;
    s->end = 0;
    for (int32_t i = 0; i < s->bytes.count; i++) {
        s->low = MIN(s->low, s->bytes.at[i].low);
        s->end = MAX(s->end, s->bytes.at[i].high + 1);
    }
    for (int byte = s->low; byte < s->end && s->pool->status == MOE_OK;)
        byte = take_run(s, byte);
    return s->pool->status == MOE_OK;
}
