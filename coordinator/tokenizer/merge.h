/* The loop that SentencePiece and BPE share: join the best pair of neighbours until no pair can be joined. */
#ifndef MOE_TOKENIZER_MERGE_H
#define MOE_TOKENIZER_MERGE_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A run of bytes in the text, and its token if it has one. */
typedef struct {
    int32_t start;
    int32_t length; /* 0 once the symbol has been joined to the one before it */
    int32_t id;
    int32_t previous, next; /* private to moe_merge */
} moe_symbol;

/* Gives the token that two neighbours form, and the cost of forming it; or a negative number if they form none. */
typedef int32_t moe_merge_rule(const void *context, const moe_symbol *left, const moe_symbol *right, float *cost);

/* Scratch memory, reused from word to word. Starts as {0}. */
typedef struct {
    moe_symbol *symbols;
    struct moe_pair *queue;
    size_t capacity;
} moe_merger;

/* Makes room for `n_symbols`. Earlier symbols are lost. */
moe_status moe_merger_reserve(moe_merger *m, size_t n_symbols, moe_error *err);

void moe_merger_free(moe_merger *m);

/* Joins the first `n_symbols` of `m->symbols` in O(n log n): the cheapest pair first, the leftmost among equals.
 * It stops short if the thread's account is cancelled. */
void moe_merge(moe_merger *m, int32_t n_symbols, moe_merge_rule *rule, const void *context);

#endif
