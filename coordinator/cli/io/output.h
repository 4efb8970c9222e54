/* Standard output, with its failures reported. */
#ifndef MOE_CLI_IO_OUTPUT_H
#define MOE_CLI_IO_OUTPUT_H

#include "coordinator/tokenizer/tokens.h"

#include <jansson.h>
#include <stdbool.h>

/* Flushes standard output. Fails if this or any earlier write to it failed. */
moe_status moe_output_flush(moe_error *err);

/* True if standard error goes where standard output goes, as after 2>&1. */
bool moe_output_is_shared(void);

/* Prints `value` on one line and releases it. NULL, which jansson gives when memory runs out, is an error. */
moe_status moe_output_json(json_t *value, moe_error *err);

/* Prints a JSON array on one line. */
void moe_output_tokens(const moe_tokens *tokens);

/* A JSON string from any bytes, with U+FFFD where they are not UTF-8. NULL if memory runs out. */
json_t *moe_json_text(const char *bytes, size_t length);

#endif
