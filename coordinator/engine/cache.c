#include "coordinator/engine/cache.h"

#include "kernels/attention.h"
#include "shm/memory.h"

#include <stdlib.h>
#include <string.h>

/* Pages come from slabs, so that they can share huge pages. A slab's memory is committed as it is written. */
enum { SLAB_PAGES = 16 };

typedef struct page {
    uint8_t *data;
    int users, domain;
    struct page *next_free;
} page;

typedef struct slab {
    moe_mapping memory;
    page pages[SLAB_PAGES];
    struct slab *next;
} slab;

struct moe_cache {
    size_t page_bytes, state_bytes, used_bytes;
    const moe_seating *seating;
    slab *slabs;
    page *free_pages[MOE_MAX_DOMAINS];
};

struct moe_sequence {
    moe_cache *cache;
    int length, capacity;
    page **pages;
    _Alignas(64) uint8_t state[];
};

moe_status moe_cache_open(size_t page_bytes, size_t state_bytes, const moe_seating *seating, moe_cache **out,
                          moe_error *err)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    **out = (moe_cache){.page_bytes = page_bytes, .state_bytes = state_bytes, .seating = seating};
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
        p->next_free = c->free_pages[p->domain];
        c->free_pages[p->domain] = p;
    }
}

static moe_status acquire(moe_cache *c, int chunk, page **out, moe_error *err)
{
    int domain = chunk % c->seating->n_domains;
    if (!c->free_pages[domain]) {
        slab *s = calloc(1, sizeof *s);
        if (!s)
            return moe_fail(err, MOE_ENOMEM, "out of memory");
        s->next = c->slabs;
        c->slabs = s;
        MOE_TRY(moe_map(-1, 0, SLAB_PAGES * c->page_bytes, &s->memory, err));
        moe_bind(&s->memory, c->seating->domains[domain].node);
        for (int i = 0; i < SLAB_PAGES; i++)
            s->pages[i] =
                (page){s->memory.data + i * c->page_bytes, 0, domain, i + 1 < SLAB_PAGES ? &s->pages[i + 1] : NULL};
        c->free_pages[domain] = s->pages;
    }
    *out = c->free_pages[domain];
    c->free_pages[domain] = (*out)->next_free;
    (*out)->users = 1;
    c->used_bytes += c->page_bytes;
    return MOE_OK;
}

static int pages_for(int length)
{
    return (length + MOE_CHUNK - 1) / MOE_CHUNK;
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
    size_t bytes = moe_round_up(sizeof **out + c->state_bytes, _Alignof(moe_sequence));
    *out = aligned_alloc(_Alignof(moe_sequence), bytes);
    if (!*out)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    memset(*out, 0, bytes);
    (*out)->cache = c;
    c->used_bytes += c->state_bytes;
    return MOE_OK;
}

void moe_sequence_close(moe_sequence *s)
{
    if (!s)
        return;
    moe_sequence_truncate(s, 0);
    s->cache->used_bytes -= s->cache->state_bytes;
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
}

int moe_sequence_length(const moe_sequence *s)
{
    return s->length;
}

void *moe_sequence_state(const moe_sequence *s)
{
    return (void *)s->state;
}

moe_status moe_sequence_extend(moe_sequence *s, moe_error *err)
{
    int chunk = s->length / MOE_CHUNK;
    if (s->length % MOE_CHUNK == 0) {
        MOE_TRY(make_room(s, chunk + 1, err));
        MOE_TRY(acquire(s->cache, chunk, &s->pages[chunk], err));
    } else if (s->pages[chunk]->users > 1) {
        page *shared = s->pages[chunk];
        MOE_TRY(acquire(s->cache, chunk, &s->pages[chunk], err));
        memcpy(s->pages[chunk]->data, shared->data, s->cache->page_bytes);
        release(s->cache, shared);
    }
    s->length++;
    return MOE_OK;
}

uint8_t *moe_sequence_page(const moe_sequence *s, int chunk)
{
    return s->pages[chunk]->data;
}
