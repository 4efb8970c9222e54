/* A growing list of token ids. */
#ifndef MOE_TOKENIZER_TOKENS_H
#define MOE_TOKENIZER_TOKENS_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* Starts as {0}. */
typedef struct {
    int32_t *ids;
    size_t count;
    size_t capacity;
} moe_tokens;

moe_status moe_tokens_push(moe_tokens *tokens, int32_t id, moe_error *err);

/* Leaves an empty list. */
void moe_tokens_free(moe_tokens *tokens);

#endif
