/*
 * Drafts a reply's next tokens by prompt lookup: they are what followed the same words earlier in the text.
 *
 * A drafted row visits experts of its own, so a rejected one costs about half a pass. The drafter therefore scores its
 * prediction at every token, which is free, and offers drafts only while those predictions have been right.
 */
#ifndef MOE_GENERATE_DRAFTER_H
#define MOE_GENERATE_DRAFTER_H

#include "coordinator/tokenizer/tokens.h"

enum { MOE_DEFAULT_DRAFT = 16, MOE_MAX_DRAFT = 64 };

/* Starts as {0}. */
typedef struct {
    size_t source; /* where the next token is expected to be copied from; 0 without a match */
    float trust;   /* how often recent predictions were right */
} moe_drafter;

/* Call it after each token that is added to `text`. */
void moe_drafter_observe(moe_drafter *d, const moe_tokens *text);

/* Writes up to `most` tokens that are likely to follow `text`, and returns their number. */
int moe_drafter_draft(const moe_drafter *d, const moe_tokens *text, int most, int32_t *out);

#endif
