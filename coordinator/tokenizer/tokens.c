#include "coordinator/tokenizer/tokens.h"

#include "base/heap.h"

moe_status moe_tokens_push(moe_tokens *tokens, int32_t id, moe_error *err)
{
    if (tokens->count == tokens->capacity) {
        size_t capacity = tokens->capacity ? 2 * tokens->capacity : 64;
        int32_t *ids = moe_realloc(tokens->ids, capacity * sizeof *ids);
        if (!ids)
            return moe_fail(err, MOE_ENOMEM, "out of memory for %zu tokens", capacity);
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->count++] = id;
    return MOE_OK;
}

void moe_tokens_free(moe_tokens *tokens)
{
    moe_free(tokens->ids);
    *tokens = (moe_tokens){0};
}
