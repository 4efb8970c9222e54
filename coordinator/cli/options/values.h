/* Checks the value of a flag, and stores it. */
#ifndef MOE_CLI_OPTIONS_VALUES_H
#define MOE_CLI_OPTIONS_VALUES_H

#include "coordinator/cli/options/flags.h"

/* Messages call the flag `name`. `value` is NULL for a switch, and must otherwise outlive `o`. */
moe_status moe_set_flag(moe_options *o, const moe_flag *flag, const char *name, const char *value, moe_error *err);

#endif
