/* The files that a command is told to write. */
#ifndef MOE_CLI_RUN_DESTINATION_H
#define MOE_CLI_RUN_DESTINATION_H

#include "coordinator/cli/run/run.h"

/* Fails if writing to `path`, which `flag` has named, would destroy one of the command's inputs. */
moe_status moe_check_destination(const moe_run *r, const char *flag, const char *path, moe_error *err);

/* The file of --trace. */
moe_status moe_open_trace(const moe_run *r, FILE **out, moe_error *err);

#endif
