/* Many small allocations that are freed together. */
#ifndef MOE_BASE_ARENA_H
#define MOE_BASE_ARENA_H

#include <stddef.h>

/* An empty arena is a NULL pointer. */
typedef struct moe_arena moe_arena;

/* Zeroed memory, aligned to 8 bytes. NULL if memory runs out. */
void *moe_arena_alloc(moe_arena **arena, size_t wanted_bytes);

void moe_arena_free(moe_arena *arena);

#endif
