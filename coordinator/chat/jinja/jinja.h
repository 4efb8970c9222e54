/*
 * Jinja as transformers sets it up for chat templates. A template is read-only once parsed, so threads may share it.
 *
 * Templates come with models and are not trusted: depth, steps, memory and output are all limited. Every character
 * remembers whether the request supplied it, through whatever the template does to it.
 */
#ifndef MOE_CHAT_JINJA_JINJA_H
#define MOE_CHAT_JINJA_JINJA_H

#include "base/error.h"

#include <jansson.h>
#include <stdbool.h>

typedef struct moe_jinja moe_jinja;

typedef struct {
    const json_t *own;           /* an object of variables that count as the template's own text */
    const json_t *request;       /* an object of variables that count as the request's; they hide the others */
    const char *const *keywords; /* strings of the request that count as the template's own; ends with NULL */
} moe_jinja_input;

/* Starts as {0}. */
typedef struct {
    char *text;         /* UTF-8; a NUL follows, but the bytes may hold NULs too */
    bool *from_request; /* [length] */
    size_t length;
    bool printed_none; /* somewhere a null became the word "None" */
} moe_jinja_output;

/* Copies what it needs. Messages call the template `name`. A syntax error is MOE_EINPUT. */
moe_status moe_jinja_open(const char *source, size_t length, const char *name, moe_jinja **out, moe_error *err);

/* Accepts NULL. */
void moe_jinja_close(moe_jinja *t);

/* An error in the template, or a limit passed, is MOE_EINPUT. The caller frees `out`, after a failure too. */
moe_status moe_jinja_render(const moe_jinja *t, const moe_jinja_input *in, moe_jinja_output *out, moe_error *err);

/* Leaves an empty output. */
void moe_jinja_output_free(moe_jinja_output *out);

#endif
