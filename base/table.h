/* A hash table from byte strings to non-negative integers, with a fixed capacity. */
#ifndef MOE_BASE_TABLE_H
#define MOE_BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    struct moe_table_cell *cells;
    size_t mask;
} moe_table;

/* Makes room for `capacity` keys. False if memory runs out. */
bool moe_table_init(moe_table *t, size_t capacity);

/* Accepts a zeroed table. */
void moe_table_free(moe_table *t);

/* Borrows `key`. Replaces an earlier value. */
void moe_table_put(moe_table *t, const void *key, size_t length, int32_t value);

/* -1 if the key is absent. */
int32_t moe_table_get(const moe_table *t, const void *key, size_t length);

#endif
