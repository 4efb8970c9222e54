/* The rows of logits that `perplexity` saves, and later compares with. docs/stored-formats.md has the layout. */
#ifndef MOE_CLI_IO_LOGIT_FILE_H
#define MOE_CLI_IO_LOGIT_FILE_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    uint32_t vocab, context, chunks;
} moe_logit_shape;

/* Starts as {0}, in which state it takes every call and does nothing. */
typedef struct {
    const char *path;
    FILE *file;
    bool writes;
    moe_logit_shape shape;
} moe_logit_file;

moe_status moe_logit_file_create(const char *path, moe_logit_shape shape, moe_logit_file *out, moe_error *err);

/* Fails unless the file has the same vocabulary and context, and at least as many chunks. */
moe_status moe_logit_file_open(const char *path, moe_logit_shape shape, moe_logit_file *out, moe_error *err);

/* Call it after a failure too. Returns `st`, unless the last rows cannot be written. */
moe_status moe_logit_file_close(moe_logit_file *f, moe_status st, moe_error *err);

/* Starts the rows of a chunk of `context` tokens. A file that is read must have been written for the same tokens. */
moe_status moe_logit_file_begin_chunk(moe_logit_file *f, const int32_t *tokens, moe_error *err);

/* Writes or reads the next row. */
moe_status moe_logit_file_row(moe_logit_file *f, float *logits, moe_error *err);

#endif
