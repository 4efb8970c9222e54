#include "coordinator/cache/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct moe_slab {
    moe_mapping memory;
    struct moe_slab *next;
    moe_page pages[];
} slab;

static void list_if_free(moe_pages *p, moe_page *page)
{
    if (!page->users) {
        page->next_free = p->free[page->node];
        p->free[page->node] = page;
    }
}

moe_status moe_pages_grow(moe_pages *p, const moe_affinity *affinity, int node, moe_error *err)
{
    size_t bytes = p->slab_pages * p->host_bytes;
    slab *s = calloc(1, sizeof *s + p->slab_pages * sizeof *s->pages);
    if (!s)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    uint64_t address = 0;
    moe_status st = bytes ? moe_map(-1, 0, bytes, &s->memory, err) : MOE_OK;
    if (st == MOE_OK && p->device_bytes)
        st = p->device->allocate(p->device->context, p->slab_pages * p->device_bytes, &address, err);
    if (st != MOE_OK) {
        moe_unmap(&s->memory);
        free(s);
        return st;
    }
    if (bytes)
        moe_bind(&s->memory, affinity->nodes[node].bind_to);
    for (int i = p->slab_pages - 1; i >= 0; i--) {
        s->pages[i] =
            (moe_page){bytes ? s->memory.data + i * p->host_bytes : NULL, address + i * p->device_bytes, .node = node};
        list_if_free(p, &s->pages[i]);
    }
    p->held_bytes += bytes;
    s->next = p->slabs;
    p->slabs = s;
    return MOE_OK;
}

moe_page *moe_pages_take(moe_pages *p, int node)
{
    moe_page *page = p->free[node];
    assert(page && !page->users);
    p->free[node] = page->next_free;
    p->n_used++;
    page->users = 1;
    return page;
}

void moe_pages_release(moe_pages *p, moe_page *page)
{
    assert(page->users > 0);
    p->n_used -= --page->users == 0;
    list_if_free(p, page);
}

void moe_pages_trim(moe_pages *p)
{
    memset(p->free, 0, sizeof p->free);
    for (slab **link = &p->slabs, *s; (s = *link);) {
        int users = 0;
        for (int i = 0; i < p->slab_pages; i++)
            users |= s->pages[i].users;
        if (users) {
            for (int i = p->slab_pages - 1; i >= 0; i--)
                list_if_free(p, &s->pages[i]);
            link = &s->next;
            continue;
        }
        *link = s->next;
        p->held_bytes -= p->slab_pages * p->host_bytes;
        moe_unmap(&s->memory);
        if (p->device_bytes)
            p->device->free(p->device->context, s->pages[0].device_data);
        free(s);
    }
}
