#include "coordinator/cache/cache.h"

#include "base/memory.h"
#include "kernels/attention.h"

#include <stdlib.h>
#include <string.h>

/* Pages come from slabs, so that they can share huge pages. */
enum { SLAB_BYTES = 8 << 20 };

typedef struct page {
    uint8_t *data;
    int users, node;
    struct page *next_free;
} page;

typedef struct slab {
    moe_mapping memory;
    struct slab *next;
    page pages[];
} slab;

struct moe_cache {
    size_t page_bytes, state_bytes, used_bytes;
    _Atomic size_t held_bytes;
    const moe_affinity *affinity;
    moe_cache_guard guard;
    slab *slabs;
    page *free_pages[MOE_MAX_NODES];
    int next_node; /* of a first page; short sequences would otherwise all lie in one */
};

struct moe_sequence {
    moe_cache *cache;
    int length, capacity;
    moe_fault fault;
    page **pages;
    _Alignas(64) uint8_t state[];
};

moe_status moe_cache_open(size_t page_bytes, size_t state_bytes, const moe_affinity *affinity, moe_cache_guard guard,
                          moe_cache **out, moe_error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    **out = (moe_cache){.page_bytes = page_bytes, .state_bytes = state_bytes, .affinity = affinity, .guard = guard};
    return MOE_OK;
}

void moe_cache_close(moe_cache *c)
{
    while (c && c->slabs) {
        slab *s = c->slabs;
        c->slabs = s->next;
        moe_unmap(&s->memory);
        free(s);
    }
    free(c);
}

size_t moe_cache_page_bytes(const moe_cache *c)
{
    return c->page_bytes;
}

size_t moe_cache_state_bytes(const moe_cache *c)
{
    return c->state_bytes;
}

size_t moe_cache_used_bytes(const moe_cache *c)
{
    return c->used_bytes;
}

static void release(moe_cache *c, page *p)
{
    if (--p->users == 0) {
        c->used_bytes -= c->page_bytes;
        p->next_free = c->free_pages[p->node];
        c->free_pages[p->node] = p;
    }
}

static int slab_pages(size_t page_bytes)
{
    return page_bytes < SLAB_BYTES / 256 ? 256 : (int)((SLAB_BYTES + page_bytes - 1) / page_bytes);
}

static int pages_for(int length)
{
    return (length + MOE_CHUNK - 1) / MOE_CHUNK;
}

size_t moe_cache_bytes(const moe_cache *c)
{
    return c->held_bytes;
}

size_t moe_cache_bytes_for(size_t page_bytes, size_t state_bytes, int positions, int n_nodes)
{
    size_t pages = moe_round_up(pages_for(positions) + 1, (size_t)slab_pages(page_bytes) * n_nodes);
    return pages * page_bytes + 2 * state_bytes;
}

static void list_free_pages(moe_cache *c, slab *s)
{
    for (int i = slab_pages(c->page_bytes) - 1; i >= 0; i--) {
        page *p = &s->pages[i];
        if (!p->users) {
            p->next_free = c->free_pages[p->node];
            c->free_pages[p->node] = p;
        }
    }
}

void moe_cache_trim(moe_cache *c)
{
    memset(c->free_pages, 0, sizeof c->free_pages);
    for (slab **link = &c->slabs, *s; (s = *link);) {
        int users = 0;
        for (int i = 0; i < slab_pages(c->page_bytes); i++)
            users |= s->pages[i].users;
        if (users) {
            list_free_pages(c, s);
            link = &s->next;
            continue;
        }
        *link = s->next;
        c->held_bytes -= slab_pages(c->page_bytes) * c->page_bytes;
        moe_unmap(&s->memory);
        free(s);
    }
}

static moe_status add_slab(moe_cache *c, int node, moe_error *err)
{
    int n = slab_pages(c->page_bytes);
    MOE_TRY(c->guard.reserve(c->guard.context, n * c->page_bytes, err));
    slab *s = calloc(1, sizeof *s + n * sizeof *s->pages);
    moe_status st = s ? moe_map(-1, 0, n * c->page_bytes, &s->memory, err) : moe_fail(err, MOE_ENOMEM, "out of memory");
    if (st != MOE_OK) {
        free(s);
        return st;
    }
    moe_bind(&s->memory, c->affinity->nodes[node].bind_to);
    for (int i = 0; i < n; i++)
        s->pages[i] = (page){.data = s->memory.data + i * c->page_bytes, .node = node};
    list_free_pages(c, s);
    c->held_bytes += n * c->page_bytes;
    s->next = c->slabs;
    c->slabs = s;
    return MOE_OK;
}

static moe_status acquire(moe_cache *c, int node, page **out, moe_error *err)
{
    if (!c->free_pages[node])
        MOE_TRY(add_slab(c, node, err));
    *out = c->free_pages[node];
    c->free_pages[node] = (*out)->next_free;
    (*out)->users = 1;
    c->used_bytes += c->page_bytes;
    return MOE_OK;
}

static moe_status make_room(moe_sequence *s, int pages, moe_error *err)
{
    if (pages <= s->capacity)
        return MOE_OK;
    page **grown = realloc(s->pages, sizeof(page *) * 2 * pages);
    if (!grown)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    s->pages = grown;
    s->capacity = 2 * pages;
    return MOE_OK;
}

moe_status moe_sequence_open(moe_cache *c, moe_sequence **out, moe_error *err)
{
    *out = NULL;
    if (c->state_bytes)
        MOE_TRY(c->guard.reserve(c->guard.context, c->state_bytes, err));
    size_t bytes = moe_round_up(sizeof **out + c->state_bytes, _Alignof(moe_sequence));
    *out = aligned_alloc(_Alignof(moe_sequence), bytes);
    if (!*out)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    memset(*out, 0, bytes);
    (*out)->cache = c;
    c->used_bytes += c->state_bytes;
    c->held_bytes += c->state_bytes;
    return MOE_OK;
}

void moe_sequence_close(moe_sequence *s)
{
    if (!s)
        return;
    moe_sequence_truncate(s, 0);
    s->cache->used_bytes -= s->cache->state_bytes;
    s->cache->held_bytes -= s->cache->state_bytes;
    free(s->pages);
    free(s);
}

moe_status moe_sequence_fork(const moe_sequence *s, moe_sequence **out, moe_error *err)
{
    MOE_TRY(moe_sequence_open(s->cache, out, err));
    moe_status st = moe_sequence_assign(*out, s, err);
    if (st != MOE_OK) {
        moe_sequence_close(*out);
        *out = NULL;
    }
    return st;
}

moe_status moe_sequence_assign(moe_sequence *s, const moe_sequence *source, moe_error *err)
{
    if (s == source)
        return MOE_OK;
    MOE_TRY(make_room(s, pages_for(source->length), err));
    moe_sequence_truncate(s, 0);
    s->length = source->length;
    s->fault = source->fault;
    for (int i = 0; i < pages_for(s->length); i++) {
        s->pages[i] = source->pages[i];
        s->pages[i]->users++;
    }
    memcpy(s->state, source->state, s->cache->state_bytes);
    return MOE_OK;
}

void moe_sequence_truncate(moe_sequence *s, int length)
{
    if (length >= s->length)
        return;
    for (int i = pages_for(s->length) - 1; i >= pages_for(length); i--)
        release(s->cache, s->pages[i]);
    s->length = length;
    if (length <= s->fault.position)
        s->fault = (moe_fault){0};
}

int moe_sequence_length(const moe_sequence *s)
{
    return s->length;
}

void *moe_sequence_state(const moe_sequence *s)
{
    return (void *)s->state;
}

moe_fault *moe_sequence_fault(moe_sequence *s)
{
    return &s->fault;
}

moe_status moe_sequence_extend(moe_sequence *s, moe_error *err)
{
    moe_cache *c = s->cache;
    int chunk = s->length / MOE_CHUNK;
    if (s->length % MOE_CHUNK == 0) {
        MOE_TRY(make_room(s, chunk + 1, err));
        int node = chunk ? (s->pages[chunk - 1]->node + 1) % c->affinity->n_nodes : c->next_node;
        c->next_node = (c->next_node + !chunk) % c->affinity->n_nodes;
        MOE_TRY(acquire(c, node, &s->pages[chunk], err));
    } else if (s->pages[chunk]->users > 1) {
        page *shared = s->pages[chunk];
        MOE_TRY(acquire(c, shared->node, &s->pages[chunk], err));
        memcpy(s->pages[chunk]->data, shared->data, s->cache->page_bytes);
        release(s->cache, shared);
    }
    s->length++;
    return MOE_OK;
}

int moe_sequence_node(const moe_sequence *s, int chunk)
{
    return s->pages[chunk]->node;
}

uint8_t *moe_sequence_page(const moe_sequence *s, int chunk)
{
    return s->pages[chunk]->data;
}
