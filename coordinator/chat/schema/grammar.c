#include "coordinator/chat/schema/grammar.h"

#include "base/heap.h"

#include <assert.h>
#include <string.h>

enum { MAX_EXITS = 4, MAX_MARKER_BYTES = 64 };

void moe_grammar_free(moe_grammar *g)
{
    moe_free(g->steps);
    *g = (moe_grammar){0};
}

static bool grow(moe_grammar *g)
{
    int32_t capacity = g->capacity ? 2 * g->capacity : 256;
    moe_grammar_step *steps = capacity <= MOE_MAX_NODES ? moe_realloc(g->steps, capacity * sizeof *steps) : NULL;
    if (!steps)
        return false;
    if (!g->count) {
        steps[MOE_NEVER] = (moe_grammar_step){.kind = MOE_STEP_END};
        steps[MOE_RETURN] = (moe_grammar_step){.kind = MOE_STEP_END, .leads_on = true};
        g->count = MOE_RETURN + 1;
    }
    g->steps = steps;
    g->capacity = capacity;
    return true;
}

static moe_node add(moe_grammar *g, moe_grammar_step step)
{
    g->failed = g->failed || (g->count == g->capacity && !grow(g));
    if (g->failed)
        return MOE_NEVER;
    g->steps[g->count] = step;
    return g->count++;
}

moe_node moe_grammar_range(moe_grammar *g, int low, int high, moe_node next)
{
    if (next == MOE_NEVER || low > high)
        return MOE_NEVER;
    return add(g, (moe_grammar_step){MOE_STEP_BYTE, (uint8_t)low, (uint8_t)high, .next = next});
}

moe_node moe_grammar_set(moe_grammar *g, const bool members[256], moe_node next)
{
    moe_node first = MOE_NEVER;
    for (int low = 0, end; low < 256; low = end + 1) {
        for (end = low; end < 256 && members[end];)
            end++;
        first = moe_grammar_either(g, moe_grammar_range(g, low, end - 1, next), first);
    }
    return first;
}

moe_node moe_grammar_bytes(moe_grammar *g, const char *bytes, size_t length, moe_node next)
{
    while (length-- > 0)
        next = moe_grammar_range(g, (unsigned char)bytes[length], (unsigned char)bytes[length], next);
    return next;
}

moe_node moe_grammar_text(moe_grammar *g, const char *text, moe_node next)
{
    return text ? moe_grammar_bytes(g, text, strlen(text), next) : next;
}

moe_node moe_grammar_either(moe_grammar *g, moe_node a, moe_node b)
{
    if (a == MOE_NEVER || b == MOE_NEVER)
        return a == MOE_NEVER ? b : a;
    return add(g, (moe_grammar_step){MOE_STEP_EITHER, .next = a, .other = b});
}

moe_node moe_grammar_call(moe_grammar *g, moe_node rule, moe_node next)
{
    if (rule == MOE_NEVER || next == MOE_NEVER)
        return MOE_NEVER;
    return add(g, (moe_grammar_step){MOE_STEP_CALL, .next = next, .other = rule});
}

moe_node moe_grammar_declare(moe_grammar *g)
{
    return add(g, (moe_grammar_step){.kind = MOE_STEP_EITHER});
}

moe_node moe_grammar_define(moe_grammar *g, moe_node declared, moe_node as)
{
    if (declared != MOE_NEVER)
        g->steps[declared].next = as;
    return declared;
}

moe_node moe_grammar_repeat(moe_grammar *g, moe_node rule, int64_t least, int64_t most, moe_node next)
{
    if (next == MOE_NEVER || (most != MOE_UNBOUNDED && least > most))
        return MOE_NEVER;
    if (rule == MOE_NEVER)
        return least ? MOE_NEVER : next;
    moe_node first = next;
    if (most == MOE_UNBOUNDED) {
        first = moe_grammar_declare(g);
        moe_grammar_define(g, first, moe_grammar_either(g, moe_grammar_call(g, rule, first), next));
    }
    for (int64_t i = least; i < most && !g->failed; i++)
        first = moe_grammar_either(g, moe_grammar_call(g, rule, first), next);
    for (int64_t i = 0; i < least && !g->failed; i++)
        first = moe_grammar_call(g, rule, first);
    return first;
}

/* `nodes[i][k]` stands for a text that ends in the first k bytes of marker i, and in no longer start of any. */
typedef struct {
    const moe_grammar_exit *exits;
    int count;
    moe_node nodes[MAX_EXITS][MAX_MARKER_BYTES + 1];
} search;

static moe_node after_text(const search *s, const char *text, size_t length, moe_node nowhere)
{
    for (; length; text++, length--)
        for (int i = 0; i < s->count; i++)
            if (length <= s->exits[i].marker.length && memcmp(s->exits[i].marker.text, text, length) == 0)
                return s->nodes[i][length];
    return nowhere;
}

static moe_node search_step(moe_grammar *g, const search *s, moe_span seen, moe_node nowhere)
{
    char text[MAX_MARKER_BYTES + 1];
    memcpy(text, seen.text, seen.length);
    bool leads_nowhere[256];
    moe_node first = MOE_NEVER;
    for (int byte = 0; byte < 256; byte++) {
        text[seen.length] = (char)byte;
        moe_node next = after_text(s, text, seen.length + 1, nowhere);
        leads_nowhere[byte] = next == nowhere;
        if (next != nowhere)
            first = moe_grammar_either(g, moe_grammar_range(g, byte, byte, next), first);
    }
    return moe_grammar_either(g, moe_grammar_set(g, leads_nowhere, nowhere), first);
}

moe_node moe_grammar_until(moe_grammar *g, const moe_grammar_exit *exits, int count, moe_node otherwise)
{
    assert(count <= MAX_EXITS);
    search s = {.exits = exits, .count = count};
    moe_node start = moe_grammar_declare(g);
    for (int i = 0; i < count; i++) {
        assert(exits[i].marker.length <= MAX_MARKER_BYTES);
        for (size_t k = 1; k <= exits[i].marker.length; k++)
            s.nodes[i][k] = k < exits[i].marker.length ? moe_grammar_declare(g) : exits[i].next;
    }
    for (int i = 0; i < count; i++) {
        for (size_t k = 1; k < exits[i].marker.length; k++) {
            moe_node step = search_step(g, &s, (moe_span){exits[i].marker.text, k}, start);
            moe_grammar_define(g, s.nodes[i][k], moe_grammar_either(g, step, otherwise));
        }
    }
    return moe_grammar_define(g, start, moe_grammar_either(g, search_step(g, &s, (moe_span){"", 0}, start), otherwise));
}

moe_node moe_grammar_prune(moe_grammar *g, moe_node start)
{
    /* Most edges point to earlier nodes, so each sweep settles all but the loops that are nested more deeply. */
    for (bool changed = true; changed;) {
        changed = false;
        for (int32_t i = MOE_RETURN + 1; i < g->count; i++) {
            moe_grammar_step *s = &g->steps[i];
            bool next = g->steps[s->next].leads_on, other = g->steps[s->other].leads_on;
            bool leads_on = s->kind == MOE_STEP_EITHER ? next || other : next && (s->kind == MOE_STEP_BYTE || other);
            changed = changed || leads_on != s->leads_on;
            s->leads_on = leads_on;
        }
    }
    return g->count && g->steps[start].leads_on ? start : MOE_NEVER;
}
