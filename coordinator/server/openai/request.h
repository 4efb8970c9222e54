/* OpenAI's request for a completion, checked and translated. */
#ifndef MOE_SERVER_OPENAI_REQUEST_H
#define MOE_SERVER_OPENAI_REQUEST_H

#include "coordinator/generate/request.h"
#include "coordinator/server/openai/fields.h"

typedef struct {
    moe_request neutral; /* what to generate; the other fields say how to write the answer */
    moe_endpoint endpoint;
    bool stream, include_usage, echo;
    json_t *echoed;         /* with `echo`, a copy of the field "prompt" */
    const char *error_code; /* OpenAI's name for a failure, if it has one */
} moe_openai_request;

/* `r` must not move. The caller frees it, after a failure too. */
moe_status moe_openai_request_read(const moe_service *service, moe_endpoint endpoint, const json_t *body,
                                   moe_openai_request *r, moe_error *err);

void moe_openai_request_free(moe_openai_request *r);

#endif
