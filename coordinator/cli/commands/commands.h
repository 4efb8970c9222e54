/* One function for each command. After it returns, main checks that standard output took what was written. */
#ifndef MOE_CLI_COMMANDS_COMMANDS_H
#define MOE_CLI_COMMANDS_COMMANDS_H

#include "coordinator/cli/options/options.h"

moe_status moe_cmd_generate(const moe_options *o, moe_error *err);
moe_status moe_cmd_serve(const moe_options *o, moe_error *err);
moe_status moe_cmd_batch(const moe_options *o, moe_error *err);
moe_status moe_cmd_template(const moe_options *o, moe_error *err);
moe_status moe_cmd_plan(const moe_options *o, moe_error *err);
moe_status moe_cmd_pack(const moe_options *o, moe_error *err);
moe_status moe_cmd_bench(const moe_options *o, moe_error *err);
moe_status moe_cmd_logits(const moe_options *o, moe_error *err);
moe_status moe_cmd_perplexity(const moe_options *o, moe_error *err);
moe_status moe_cmd_tokenize(const moe_options *o, moe_error *err);
moe_status moe_cmd_info(const moe_options *o, moe_error *err);

#endif
