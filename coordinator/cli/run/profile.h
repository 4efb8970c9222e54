#ifndef MOE_CLI_RUN_PROFILE_H
#define MOE_CLI_RUN_PROFILE_H

#include "coordinator/runtime/runtime.h"

#include <jansson.h>

typedef struct {
    uint64_t ns, bytes, macs;
} moe_profile_sum;

/* Of the phases from `first` up to, but not including, `end`. */
moe_profile_sum moe_profile_add_up(const moe_profile *p, moe_phase first, moe_phase end);

/* Prints the profile as a table on standard error, and returns it as JSON. */
json_t *moe_profile_report(const char *title, const moe_profile *p, moe_runtime *runtime, const moe_config *config);

#endif
