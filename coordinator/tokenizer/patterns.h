/* The pre-tokenizers: how each family of byte-level BPE models cuts text into words. */
#ifndef MOE_TOKENIZER_PATTERNS_H
#define MOE_TOKENIZER_PATTERNS_H

#include <stdbool.h>

enum { MOE_MAX_PASSES = 6 };

typedef struct {
    const char *names[8];               /* values of tokenizer.ggml.pre */
    const char *passes[MOE_MAX_PASSES]; /* PCRE2 patterns, none of which matches the empty string */
    bool whole_words;                   /* a word that is in the vocabulary is not put through the merges */
    bool adds_bos;                      /* unless the file says otherwise */
} moe_patterns;

/* NULL if no pre-tokenizer has this name. */
const moe_patterns *moe_patterns_find(const char *name);

#endif
