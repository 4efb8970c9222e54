/* Downloads one file. It gets its name only when it is whole and checked; until then it is a .part beside that. */
#ifndef MOE_CLI_HUB_DOWNLOAD_H
#define MOE_CLI_HUB_DOWNLOAD_H

#include "coordinator/cli/hub/choice.h"
#include "coordinator/cli/hub/client.h"

/* Removes what lies at `path`, unless it has the size and checksum of `file`. */
moe_status moe_hub_remove_outdated(const moe_hub_file *file, const char *path, moe_error *err);

/* Makes `path` hold `file`, keeping what an earlier run left. Its folder exists, and no other process writes there. */
moe_status moe_hub_download(moe_hub_client *h, const char *repo, const char *revision, const moe_hub_file *file,
                            const char *path, moe_error *err);

#endif
