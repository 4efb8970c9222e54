#include "base/arena.h"

#include "base/heap.h"

#include <stdalign.h>

/* Under AddressSanitizer, a gap follows each allocation, and what is not handed out may not be touched. */
#ifdef MOE_SANITIZE
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 8 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP_BYTES = 0 };
#endif

enum { ALIGNMENT = 8, CHUNK_BYTES = 64 << 10 };

struct moe_arena {
    moe_arena *older;
    size_t used;
    size_t capacity;
    alignas(ALIGNMENT) char data[];
};

void *moe_arena_alloc(moe_arena **arena, size_t wanted_bytes)
{
    size_t bytes = (wanted_bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + GAP_BYTES;
    moe_arena *chunk = *arena;
    if (!chunk || chunk->capacity - chunk->used < bytes) {
        size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = moe_calloc(1, sizeof *chunk + capacity);
        if (!chunk)
            return NULL;
        chunk->older = *arena;
        chunk->capacity = capacity;
        *arena = chunk;
        ASAN_POISON_MEMORY_REGION(chunk->data, capacity);
    }
    ASAN_UNPOISON_MEMORY_REGION(chunk->data + chunk->used, wanted_bytes);
    chunk->used += bytes;
    return chunk->data + chunk->used - bytes;
}

void moe_arena_free(moe_arena *arena)
{
    while (arena) {
        moe_arena *older = arena->older;
        moe_free(arena);
        arena = older;
    }
}
