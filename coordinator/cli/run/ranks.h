/* What each rank does with a command, when a launcher such as mpirun has started several. */
#ifndef MOE_CLI_RUN_RANKS_H
#define MOE_CLI_RUN_RANKS_H

#include "coordinator/cli/options/options.h"

typedef moe_status moe_handler(const moe_options *o, moe_error *err);

/* Rank 0 runs `handler`, as does a process on its own. The others hold experts for it, or pack their own copy. */
moe_status moe_run_on_ranks(moe_options *o, moe_handler *handler, moe_error *err);

#endif
