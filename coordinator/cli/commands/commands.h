/* One function for each command. After it returns, main checks that standard output took what was written. */
#ifndef MOE_CLI_COMMANDS_COMMANDS_H
#define MOE_CLI_COMMANDS_COMMANDS_H

#include "coordinator/cli/run/run.h"

moe_model_command moe_cmd_generate, moe_cmd_serve, moe_cmd_batch, moe_cmd_plan, moe_cmd_pack;
moe_model_command moe_cmd_bench, moe_cmd_logits, moe_cmd_perplexity;

/* These work on files that moerun cannot run, too. */
moe_status moe_cmd_template(const moe_options *o, moe_error *err);
moe_status moe_cmd_tokenize(const moe_options *o, moe_error *err);
moe_status moe_cmd_info(const moe_options *o, moe_error *err);

/* --list-devices, which needs no model. */
void moe_cmd_list_devices(void);

#endif
