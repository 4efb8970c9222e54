/* Checks a chat request, and turns it into the variables of a template. Private to chat.c. */
#ifndef MOE_CHAT_VARIABLES_H
#define MOE_CHAT_VARIABLES_H

#include "base/error.h"

#include <jansson.h>

/* Templates disagree on the form of some fields. Without these flags they get what transformers documents. */
enum {
    MOE_FORM_EMPTY_CONTENT = 1,  /* null or absent content becomes "" */
    MOE_FORM_TEXT_ARGUMENTS = 2, /* a tool call's arguments are JSON in a string, not an object */
    MOE_FORM_ALL = 3,
};

/* The caller releases `*out`, which shares values with `request`. `*relevant` gets the flags that matter for it. */
moe_status moe_request_variables(const json_t *request, unsigned form, json_t **out, unsigned *relevant,
                                 moe_error *err);

#endif
