/* Unicode's normalisation form C, which some tokenizers apply first. */
#ifndef MOE_TOKENIZER_NFC_H
#define MOE_TOKENIZER_NFC_H

#include "base/bytes.h"

/* Replaces `text`, which is valid UTF-8, with its composed form. Sets `text->failed` if memory runs out. */
void moe_compose(moe_bytes *text);

#endif
