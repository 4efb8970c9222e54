/* Fetches the model that -hf names into the cache. */
#ifndef MOE_CLI_HUB_HUB_H
#define MOE_CLI_HUB_HUB_H

#include "base/error.h"

#include <limits.h>

/*
 * `name` is OWNER/REPO[:QUANT], and `cache_dir` may be NULL for the user's cache. Gives the path of the model, or of
 * its first part. A model that is already whole needs no network.
 */
moe_status moe_hub_fetch(const char *name, const char *cache_dir, char path[PATH_MAX], moe_error *err);

#endif
