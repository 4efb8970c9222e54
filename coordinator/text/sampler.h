/* Picks the next token from logits. The same seed and logits give the same token on every machine. */
#ifndef MOE_TEXT_SAMPLER_H
#define MOE_TEXT_SAMPLER_H

#include "coordinator/text/tokens.h"

#include <stdbool.h>

enum { MOE_PENALTY_WINDOW = 64 };

/* The steps, in the order in which they apply. */
typedef struct {
    bool ignore_eos;       /* never pick a token that ends generation */
    double repeat_penalty; /* on the last MOE_PENALTY_WINDOW accepted tokens; 1 is off */
    int top_k;             /* 0 is off */
    double top_p;          /* 1 is off */
    double min_p;          /* 0 is off */
    double temp;           /* 0 is greedy, with ties going to the lower id */
    int64_t seed;          /* negative: a new one for each sampler */
} moe_sampling;

/* llama.cpp's defaults. */
extern const moe_sampling moe_sampling_defaults;

typedef struct moe_sampler moe_sampler;

/* Borrows `end_tokens` (see moe_vocab_end_tokens), which must outlive the sampler. */
moe_status moe_sampler_open(const moe_sampling *params, int32_t n_vocab, const moe_tokens *end_tokens,
                            moe_sampler **out, moe_error *err);

/* Accepts NULL. */
void moe_sampler_close(moe_sampler *s);

/* Records a token for the repeat penalty. Call it for each token of the prompt and for each one picked. */
void moe_sampler_accept(moe_sampler *s, int32_t id);

/* Picks from `n_vocab` logits, without allocating. NaN counts as minus infinity. */
int32_t moe_sampler_pick(moe_sampler *s, const float *logits);

#endif
