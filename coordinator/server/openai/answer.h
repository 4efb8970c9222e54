/* A completion under way, for the files of this folder: completion.c generates, and the others write JSON. */
#ifndef MOE_SERVER_OPENAI_ANSWER_H
#define MOE_SERVER_OPENAI_ANSWER_H

#include "coordinator/server/openai/completion.h"

typedef struct moe_answer moe_answer;

typedef struct {
    moe_answer *answer;
    int index;
    const moe_request_prompt *prompt;
    moe_sampler *sampler; /* these three exist from the first token on, so that waiting costs no memory */
    moe_constraint *constraint;
    moe_reply *reply;
    int n_tokens;
    moe_job_result result;

    moe_bytes scores; /* not yet written: for each token, its moe_logprob and then the top ones */
    long offset;      /* in characters, of the first of those tokens in the text */
} moe_choice;

struct moe_answer {
    const moe_service *service;
    moe_sink sink;
    moe_request request;
    uint64_t id;
    long created;
    moe_bytes out; /* events that are yet to be sent, or the body */
    bool has_sent;
    int http_status; /* other than 200 once a choice has failed, with the cause in `error` */
    moe_error error;
    int n_choices, n_running;
    moe_choice choices[MOE_MAX_CHOICES];
};

/* json.c: these add to `out`. The first three add events. */
void moe_write_opening(moe_choice *c);
void moe_write_deltas(moe_choice *c, moe_deltas deltas, bool is_last);
void moe_write_closing(moe_answer *a);
void moe_write_body(moe_answer *a);

/* logprobs.c: records a token, with the logits that predicted it or NULL. */
void moe_record_score(moe_choice *c, int32_t id, const float *logits);

/* logprobs.c: adds the "logprobs" of the tokens that were recorded since the last time. */
void moe_write_scores(moe_choice *c);

/* logprobs.c: adds the prompt's text to `out`, if it is to be echoed. */
void moe_add_echo(const moe_choice *c, moe_bytes *out);

/* logprobs.c: where the first token begins. That is before the echoed text if the tokenizer put a space in front. */
long moe_first_offset(const moe_choice *c);

#endif
