/* The files of a repository at one commit. */
#ifndef MOE_CLI_HUB_LISTING_H
#define MOE_CLI_HUB_LISTING_H

#include "coordinator/cli/hub/client.h"

#include <jansson.h>

enum { MOE_HUB_REVISION_BYTES = 41 };

/* The commit that the main branch is at, or "main" from a mirror that will not say. */
moe_status moe_listing_find_revision(moe_hub_client *h, const char *repo, char revision[MOE_HUB_REVISION_BYTES],
                                     moe_error *err);

/* The hub's own JSON, all pages in one array. The caller releases `*out`, after a failure too. */
moe_status moe_listing_fetch(moe_hub_client *h, const char *repo, const char *revision, json_t **out, moe_error *err);

#endif
