/* A request for a completion, checked and tokenized. */
#ifndef MOE_SERVER_OPENAI_REQUEST_H
#define MOE_SERVER_OPENAI_REQUEST_H

#include "coordinator/chat/schema/constraint.h"
#include "coordinator/generate/service.h"
#include "coordinator/sampling/sampler.h"

enum { MOE_MAX_CHOICES = 128, MOE_MAX_STOPS = 32, MOE_MAX_TOP_LOGPROBS = 20, MOE_NO_LOGPROBS = -1 };

typedef enum { MOE_API_CHAT, MOE_API_TEXT } moe_endpoint;

typedef struct {
    moe_tokens tokens;
    const json_t *text; /* to echo, if the client gave text */
} moe_request_prompt;

typedef struct {
    moe_endpoint endpoint;
    moe_request_prompt prompts[MOE_MAX_CHOICES];
    int n_prompts, n; /* each prompt gets `n` choices */
    int max_tokens;   /* -1 without a limit */
    int top_logprobs; /* or MOE_NO_LOGPROBS */
    bool stream, include_usage, echo;
    moe_sampling sampling;
    moe_logit_bias *biases;
    const char *stops[MOE_MAX_STOPS];
    moe_reply_setup reply;      /* for the first prompt, which is the only one of a chat */
    moe_constraint *constraint; /* may be NULL */
    json_t *kept;               /* the parts of the body that the fields above point into */
    const char *error_code;     /* OpenAI's name for a failure, if it has one */
} moe_request;

/* `r` starts as {0} and must not move. The caller frees it, after a failure too. */
moe_status moe_request_read(const moe_service *service, moe_endpoint endpoint, const json_t *body, moe_request *r,
                            moe_error *err);

void moe_request_free(moe_request *r);

/* fields.c: refuses fields that are unknown, or that ask for something which is not supported. */
moe_status moe_check_fields(moe_endpoint endpoint, const json_t *body, moe_error *err);

#endif
