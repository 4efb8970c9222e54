#include "coordinator/gguf/arena.h"

#include <stdalign.h>
#include <stdlib.h>

enum { ALIGNMENT = 8, CHUNK_BYTES = 64 << 10 };

struct moe_arena {
    moe_arena *older;
    size_t used;
    size_t capacity;
    alignas(ALIGNMENT) char data[];
};

void *moe_arena_alloc(moe_arena **arena, size_t bytes)
{
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    moe_arena *chunk = *arena;
    if (!chunk || chunk->capacity - chunk->used < bytes) {
        size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            return NULL;
        chunk->older = *arena;
        chunk->capacity = capacity;
        *arena = chunk;
    }
    chunk->used += bytes;
    return chunk->data + chunk->used - bytes;
}

void moe_arena_free(moe_arena *arena)
{
    while (arena) {
        moe_arena *older = arena->older;
        free(arena);
        arena = older;
    }
}
