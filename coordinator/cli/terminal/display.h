/* Shows an answer on standard output while its tokens arrive, in whole characters. */
#ifndef MOE_CLI_TERMINAL_DISPLAY_H
#define MOE_CLI_TERMINAL_DISPLAY_H

#include "coordinator/chat/chat.h"
#include "coordinator/chat/reply/reply.h"

#include <stdio.h>

typedef struct {
    moe_reply *reply;
    bool is_terminal;  /* then control characters are not passed on */
    bool is_silent;    /* the text is only collected */
    bool in_reasoning; /* as of the last text shown */
    bool in_line;      /* the last text shown did not end its line */
} moe_display;

/* With `chat`, reasoning is set apart and loses its markers. Without, all is shown as the model wrote it. The caller
 * closes `d->reply`, after a failure too. */
moe_status moe_display_open(moe_display *d, const moe_vocab *vocab, const moe_chat *chat, const moe_tokens *prompt,
                            moe_error *err);

/* A moe_token_sink. */
moe_status moe_display_token(void *display, int32_t id, moe_error *err);

/* Shows what was held back. On a terminal it ends the line. */
moe_status moe_display_finish(moe_display *d, moe_error *err);

/* Starts or ends dim text, if `stream` is a terminal that can and NO_COLOR is not set. */
void moe_display_dim(FILE *stream, bool on);

#endif
