/* Shows an answer on standard output while its tokens arrive, in whole characters. */
#ifndef MOE_CLI_TERMINAL_DISPLAY_H
#define MOE_CLI_TERMINAL_DISPLAY_H

#include "coordinator/chat/reply/reply.h"

#include <stdio.h>

typedef struct {
    bool is_terminal;  /* then control characters are not passed on */
    bool is_silent;    /* nothing is shown */
    bool in_reasoning; /* as of the last text shown */
    bool in_line;      /* the last text shown did not end its line */
} moe_display;

/* Reasoning is dimmed and set apart. */
moe_status moe_display_delta(moe_display *d, const moe_delta *delta, moe_error *err);

/* On a terminal, ends the line. */
moe_status moe_display_finish(moe_display *d, moe_error *err);

/* Starts or ends dim text, if `stream` is a terminal that can and NO_COLOR is not set. */
void moe_display_dim(FILE *stream, bool on);

#endif
