/* Generates one answer, for a single prompt or for a turn of a chat. */
#ifndef MOE_CLI_TERMINAL_ANSWER_H
#define MOE_CLI_TERMINAL_ANSWER_H

#include "coordinator/cli/run/run.h"

typedef enum { MOE_END_STOP, MOE_END_LIMIT, MOE_END_CONTEXT, MOE_END_INTERRUPT } moe_answer_end;

/* Starts as {0}. The caller frees `tokens`. */
typedef struct {
    moe_tokens tokens; /* without the end token */
    moe_answer_end end;
    size_t n_prompt, n_reused; /* tokens of the prompt, and those among them that the cache held */
    size_t n_decoded;          /* tokens of the answer that went through the model */
    double prefill_s, decode_s;
} moe_answer;

typedef moe_status moe_token_sink(void *context, int32_t id, moe_error *err);

/* Continues `prompt`, which r->sequence holds and whose logits are in r->logits. Each token goes to `sink` at once. */
moe_status moe_answer_decode(moe_run *r, const moe_tokens *prompt, moe_token_sink *sink, void *context, moe_answer *a,
                             moe_error *err);

/* Tokens per second; 0 if there were none. */
double moe_answer_prefill_rate(const moe_answer *a);
double moe_answer_decode_rate(const moe_answer *a);

/* Writes the sizes, the speeds and any unusual ending to standard error, without a newline. */
void moe_answer_print_speed(const moe_answer *a);

#endif
