#include "base/table.h"

#include "base/heap.h"

#include <string.h>

typedef struct moe_table_cell {
    const void *key; /* NULL in a free cell */
    uint32_t length;
    int32_t value;
} cell;

bool moe_table_init(moe_table *t, size_t capacity)
{
    size_t n_cells = 2;
    while (n_cells < 2 * capacity)
        n_cells *= 2;
    t->mask = n_cells - 1;
    t->cells = moe_calloc(n_cells, sizeof *t->cells);
    return t->cells != NULL;
}

void moe_table_free(moe_table *t)
{
    moe_free(t->cells);
}

/* FNV-1a, with the better-mixed high half folded in. */
static uint64_t hash(const unsigned char *key, size_t length)
{
    uint64_t h = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        h = (h ^ key[i]) * 0x100000001b3;
    return h ^ h >> 32;
}

/* The cell that holds the key, or the free one where it belongs. */
static cell *probe(const moe_table *t, const void *key, size_t length)
{
    for (uint64_t i = hash(key, length);; i++) {
        cell *c = &t->cells[i & t->mask];
        if (!c->key || (c->length == length && memcmp(c->key, key, length) == 0))
            return c;
    }
}

void moe_table_put(moe_table *t, const void *key, size_t length, int32_t value)
{
    *probe(t, key, length) = (cell){key, (uint32_t)length, value};
}

int32_t moe_table_get(const moe_table *t, const void *key, size_t length)
{
    const cell *c = probe(t, key, length);
    return c->key ? c->value : -1;
}
