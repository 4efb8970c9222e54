/* Text to token ids and back, for clients. The functions that answer a body add their JSON to `out`. */
#ifndef MOE_SERVER_WIRE_TOKENS_H
#define MOE_SERVER_WIRE_TOKENS_H

#include "coordinator/server/wire/wire.h"
#include "coordinator/tokenizer/vocab.h"

/* Appends an array of token ids, which messages call `field`. */
moe_status moe_read_ids(const moe_vocab *vocab, const char *field, const json_t *ids, moe_tokens *out, moe_error *err);

moe_status moe_answer_tokenize(const moe_vocab *vocab, const json_t *body, moe_bytes *out, moe_error *err);
moe_status moe_answer_detokenize(const moe_vocab *vocab, const json_t *body, moe_bytes *out, moe_error *err);

#endif
