#include "coordinator/chat/schema/matcher.h"

#include "base/heap.h"
#include "base/table.h"

#include <stdlib.h>
#include <string.h>

enum {
    KEPT_STATES = 1024, /* beyond this the states are forgotten, before the next token */
    MAX_STATES = 4096,
    MAX_WIDTH = 1 << 16, /* places visited for one state */
    MAX_PLACES = 1 << 21,
    NONE = -1,
    UNKNOWN = -2,
};

/* A node, and the place to go on from when its rule returns. Equal places are one, so stacks compare by index. */
typedef struct {
    moe_node node;
    int32_t caller;
    uint32_t visited; /* the last sweep that reached it */
} place;

typedef struct {
    int16_t next[256]; /* a state, NONE or UNKNOWN */
    bool complete;
    int32_t count;
    int32_t places[]; /* ascending: those that wait for a byte, after NONE if `complete` */
} state;

struct moe_matcher {
    const moe_grammar *grammar;
    bool failed;
    place *places;
    int32_t *cells; /* [2 * capacity] */
    int32_t n_places, capacity;

    uint32_t sweep;
    int32_t n_reached, *reached; /* [MAX_WIDTH] */

    state *states[MAX_STATES];
    int n_states, current;
    moe_table by_places;
};

static int32_t *cell_of(const moe_matcher *m, moe_node node, int32_t caller)
{
    uint64_t hash = ((uint64_t)node << 32 | (uint32_t)caller) * 0x9e3779b97f4a7c15 >> 32;
    for (;; hash++) {
        int32_t *b = &m->cells[hash & (2 * m->capacity - 1)];
        if (*b == NONE || (m->places[*b].node == node && m->places[*b].caller == caller))
            return b;
    }
}

static bool grow_places(moe_matcher *m)
{
    int32_t capacity = m->capacity ? 2 * m->capacity : 1024;
    place *places = capacity <= MAX_PLACES ? moe_realloc(m->places, capacity * sizeof *places) : NULL;
    if (!places)
        return false;
    m->places = places;
    moe_free(m->cells);
    m->cells = moe_alloc(2 * sizeof *m->cells * capacity);
    if (!m->cells)
        return false;
    m->capacity = capacity;
    memset(m->cells, NONE, 2 * sizeof *m->cells * capacity);
    for (int32_t i = 0; i < m->n_places; i++)
        *cell_of(m, places[i].node, places[i].caller) = i;
    return true;
}

static int32_t place_of(moe_matcher *m, moe_node node, int32_t caller)
{
    m->failed = m->failed || (m->n_places == m->capacity && !grow_places(m));
    if (m->failed)
        return NONE;
    int32_t *cell = cell_of(m, node, caller);
    if (*cell == NONE)
        m->places[(*cell = m->n_places++)] = (place){node, caller, 0};
    return *cell;
}

static void reach(moe_matcher *m, moe_node node, int32_t caller)
{
    if (!m->grammar->steps[node].leads_on)
        return;
    int32_t index = place_of(m, node, caller);
    m->failed = m->failed || m->n_reached == MAX_WIDTH;
    if (!m->failed && m->places[index].visited != m->sweep) {
        m->places[index].visited = m->sweep;
        m->reached[m->n_reached++] = index;
    }
}

static int compare_places(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

static void list_state(moe_matcher *m, state *s)
{
    for (int byte = 0; byte < 256; byte++)
        s->next[byte] = UNKNOWN;
    moe_table_put(&m->by_places, (const char *)s->places, s->count * sizeof *s->places, m->n_states);
    m->states[m->n_states++] = s;
}

static int state_of(moe_matcher *m, int32_t *places, int32_t count)
{
    size_t bytes = count * sizeof *places;
    qsort(places, count, sizeof *places, compare_places);
    int known = moe_table_get(&m->by_places, (const char *)places, bytes);
    if (known >= 0)
        return known;
    state *s = m->n_states < MAX_STATES ? moe_alloc(sizeof *s + bytes) : NULL;
    m->failed = !s;
    if (!s)
        return NONE;
    s->complete = places[0] == NONE;
    s->count = count;
    memcpy(s->places, places, bytes);
    list_state(m, s);
    return m->n_states - 1;
}

/* Follows the reached places as far as they go without a byte. Those that remain are written over the visited ones. */
static int settle(moe_matcher *m)
{
    int32_t count = 0;
    for (int32_t i = 0; i < m->n_reached && !m->failed; i++) {
        place p = m->places[m->reached[i]];
        const moe_grammar_step *step = &m->grammar->steps[p.node];
        if (step->kind == MOE_STEP_BYTE) {
            m->reached[count++] = m->reached[i];
        } else if (step->kind == MOE_STEP_EITHER) {
            reach(m, step->next, p.caller);
            reach(m, step->other, p.caller);
        } else if (step->kind == MOE_STEP_CALL) {
            reach(m, step->other, place_of(m, step->next, p.caller));
        } else if (p.caller != NONE) {
            reach(m, m->places[p.caller].node, m->places[p.caller].caller);
        } else {
            m->reached[count++] = NONE;
        }
    }
    m->n_reached = 0;
    m->sweep++;
    return count && !m->failed ? state_of(m, m->reached, count) : NONE;
}

static int successor(moe_matcher *m, state *s, uint8_t byte)
{
    if (s->next[byte] != UNKNOWN)
        return s->next[byte];
    for (int32_t i = s->complete; i < s->count; i++) {
        place p = m->places[s->places[i]];
        const moe_grammar_step *step = &m->grammar->steps[p.node];
        if (byte >= step->low && byte <= step->high)
            reach(m, step->next, p.caller);
    }
    return s->next[byte] = (int16_t)settle(m);
}

static void forget_states(moe_matcher *m)
{
    state *current = m->states[m->current];
    for (int i = 0; i < m->n_states; i++)
        if (i != m->current)
            moe_free(m->states[i]);
    m->states[0] = current;
    m->n_states = m->current = 0;
    moe_table_free(&m->by_places);
    m->failed = !moe_table_init(&m->by_places, MAX_STATES);
    if (m->failed)
        m->n_states = 1;
    else
        list_state(m, current);
}

static int walk(moe_matcher *m, moe_span text)
{
    if (m->n_states > KEPT_STATES && !m->failed)
        forget_states(m);
    int at = m->failed ? NONE : m->current;
    for (size_t i = 0; i < text.length && at != NONE; i++)
        at = successor(m, m->states[at], (uint8_t)text.text[i]);
    return at;
}

moe_matcher *moe_matcher_open(const moe_grammar *g, moe_node start)
{
    moe_matcher *m = moe_calloc(1, sizeof *m);
    if (!m)
        return NULL;
    m->grammar = g;
    m->sweep = 1;
    m->reached = moe_alloc(MAX_WIDTH * sizeof *m->reached);
    if (!m->reached || !moe_table_init(&m->by_places, MAX_STATES)) {
        moe_matcher_close(m);
        return NULL;
    }
    reach(m, start, NONE);
    m->current = settle(m);
    m->failed = m->current == NONE;
    return m;
}

void moe_matcher_close(moe_matcher *m)
{
    if (!m)
        return;
    for (int i = 0; i < m->n_states; i++)
        moe_free(m->states[i]);
    moe_table_free(&m->by_places);
    moe_free(m->reached);
    moe_free(m->cells);
    moe_free(m->places);
    moe_free(m);
}

bool moe_matcher_allows(moe_matcher *m, moe_span text)
{
    return walk(m, text) != NONE;
}

void moe_matcher_accept(moe_matcher *m, moe_span text)
{
    m->current = walk(m, text);
    m->failed = m->current == NONE;
}

bool moe_matcher_complete(const moe_matcher *m)
{
    return !m->failed && m->states[m->current]->complete;
}
