/* Reads messages from the terminal through libedit. It draws on standard error. */
#ifndef MOE_CLI_TERMINAL_EDITOR_H
#define MOE_CLI_TERMINAL_EDITOR_H

#include "coordinator/cli/io/input.h"

typedef struct moe_editor moe_editor;

moe_status moe_editor_open(moe_editor **out, moe_error *err);

/* Accepts NULL. */
void moe_editor_close(moe_editor *e);

/* Waits for a message that is not blank, and adds it to the history. Ctrl-C starts the message anew. The caller frees
 * `out->bytes`, which is NULL at the end of input. */
moe_status moe_editor_read(moe_editor *e, moe_text *out, moe_error *err);

#endif
