/* Makes the program independent of the limits that its shell has set, or says which one is too low. */
#ifndef MOE_CLI_ULIMITS_H
#define MOE_CLI_ULIMITS_H

#include "base/error.h"

/* Calls `body` on a stack of at least 8 MiB, and gives every later thread 8 MiB, whatever ulimit -s and -v say. The
 * bounds on nesting in templates, schemas and JSON count on that. */
moe_status moe_run_on_full_stack(void (*body)(void), moe_error *err);

/* Libraries that find no free descriptor end the process without a word, or quietly misjudge the machine. */
moe_status moe_check_descriptors(moe_error *err);

#endif
