/* The chat in a terminal. */
#ifndef MOE_CLI_TERMINAL_TERMINAL_H
#define MOE_CLI_TERMINAL_TERMINAL_H

#include "coordinator/cli/terminal/conversation.h"

/* Loads the model, and takes turns with the user until the input ends. */
moe_status moe_terminal_chat(moe_conversation *c, moe_error *err);

#endif
