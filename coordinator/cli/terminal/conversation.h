/* The messages of a chat, and what the KV cache holds of them. */
#ifndef MOE_CLI_TERMINAL_CONVERSATION_H
#define MOE_CLI_TERMINAL_CONVERSATION_H

#include "coordinator/chat/chat.h"
#include "coordinator/cli/terminal/answer.h"

/* Starts as {0}. */
typedef struct {
    moe_run *run;
    moe_chat *chat;
    json_t *messages;
    moe_tokens cached;        /* what run->sequence holds */
    moe_sequence *checkpoint; /* an earlier state of it, for models whose state cannot be wound back */
} moe_conversation;

/* Reads the template, and starts with the message of --system. Needs r->vocab. Close it after a failure too. */
moe_status moe_conversation_open(moe_conversation *c, moe_run *r, moe_error *err);
void moe_conversation_close(moe_conversation *c);

/* Takes over `message`, which is NULL if memory ran out. */
moe_status moe_conversation_add(moe_conversation *c, json_t *message, moe_error *err);

/* Broken UTF-8 becomes U+FFFD. */
moe_status moe_conversation_add_text(moe_conversation *c, const char *role, const char *text, size_t length,
                                     moe_error *err);

void moe_conversation_drop_last(moe_conversation *c);

/* Keeps the system message. */
void moe_conversation_clear(moe_conversation *c);

/* The prompt for the next answer, with at least one token. The caller frees `out`, after a failure too. */
moe_status moe_conversation_render(const moe_conversation *c, moe_prompt *out, moe_error *err);

/* Feeds what the cache lacks of `prompt`, and answers it. Ctrl-C ends either part early. Adds no message. */
moe_status moe_conversation_answer(moe_conversation *c, const moe_tokens *prompt, moe_token_sink *sink, void *context,
                                   moe_answer *a, moe_error *err);

#endif
