/* Cuts text into words. Each pass divides the pieces of the one before it into matches and the text between them. */
#ifndef MOE_TOKENIZER_PRETOKENIZER_H
#define MOE_TOKENIZER_PRETOKENIZER_H

#include "base/error.h"
#include "coordinator/tokenizer/patterns.h"

#include <stddef.h>

typedef struct moe_pretokenizer moe_pretokenizer;

typedef moe_status moe_word_sink(void *context, const char *word, size_t length);

moe_status moe_pretokenizer_open(const moe_patterns *patterns, moe_pretokenizer **out, moe_error *err);

/* Accepts NULL. */
void moe_pretokenizer_close(moe_pretokenizer *p);

/* Hands each word of `text`, which must be valid UTF-8, to `sink`. Together the words are the whole text. */
moe_status moe_pretokenize(const moe_pretokenizer *p, const char *text, size_t length, moe_word_sink *sink,
                           void *context, moe_error *err);

#endif
