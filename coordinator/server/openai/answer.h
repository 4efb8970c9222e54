/* A completion under way, for the files of this folder: completion.c takes events, and the others write JSON. */
#ifndef MOE_SERVER_OPENAI_ANSWER_H
#define MOE_SERVER_OPENAI_ANSWER_H

#include "coordinator/generate/generation.h"
#include "coordinator/server/openai/request.h"

enum { MOE_SCORE_COLUMNS = 4 };

typedef struct moe_answer moe_answer;

typedef struct {
    moe_answer *answer;
    int index;
    const moe_tokens *prompt;
    const json_t *prompt_text; /* to echo, if the client gave text */
    bool has_begun;            /* its stream has been opened */
    const char *finish_reason; /* as JSON; "null" until its end */
    json_t *message;           /* from its end on, unless it is streamed */

    /* The items of the arrays in "logprobs" that are yet to be sent. They are written token by token, so that the end
     * of a long answer takes little time, and one that does not fit in memory fails early. */
    moe_bytes columns[MOE_SCORE_COLUMNS];
    long offset; /* in characters, of the next token in the text */
} moe_choice;

struct moe_answer {
    const moe_service *service;
    moe_sink sink;
    moe_openai_request request;
    uint64_t id;
    long created;
    moe_bytes out; /* events that are yet to be sent, or the body */
    bool has_sent;
    int http_status; /* other than 200 once it has failed, with the cause in `error` */
    moe_error error;
    int n_choices;
    moe_choice *choices;
};

/* json.c: these add to `out`. The first three add server-sent events; a NULL `delta` is the choice's last. */
void moe_write_opening(moe_choice *c);
void moe_write_delta(moe_choice *c, const moe_delta *delta);
void moe_write_closing(moe_answer *a, const moe_gen_usage *usage);
void moe_write_body(moe_answer *a, const moe_gen_usage *usage);

/* logprobs.c: records the first token of a prompt that is scored, which has no log-probability. */
void moe_begin_scores(moe_choice *c);

/* logprobs.c: records a token's `scores` as an event has them. Accepts NULL. */
void moe_record_scores(moe_choice *c, const moe_logprob *scores);

/* logprobs.c: adds the "logprobs" of the tokens that were recorded since the last time. */
void moe_write_scores(moe_choice *c);

/* logprobs.c: adds the prompt's text to `out`, if it is to be echoed. */
void moe_add_echo(const moe_choice *c, moe_bytes *out);

#endif
