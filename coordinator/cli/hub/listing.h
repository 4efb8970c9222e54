/* The files of a repository, and the choice of a model among them. */
#ifndef MOE_CLI_HUB_LISTING_H
#define MOE_CLI_HUB_LISTING_H

#include "coordinator/cli/hub/client.h"

#include <jansson.h>

/* The strings belong to the listing. */
typedef struct {
    const char *path; /* relative, and never leads out of its folder */
    uint64_t bytes;
    const char *sha256; /* 64 hexadecimal digits, or NULL for a small file that the hub keeps in Git */
} moe_hub_file;

/* The hub's own JSON, all pages in one array. The caller releases `*out`, after a failure too. */
moe_status moe_listing_fetch(moe_hub_client *h, const char *repo, json_t **out, moe_error *err);

/* The parts of the model whose name has `quant` as a word, or of the usual choice if `quant` is NULL. The caller frees
 * `*files`, after a failure too. */
moe_status moe_listing_choose(const json_t *listing, const char *repo, const char *quant, moe_hub_file **files,
                              int *count, moe_error *err);

#endif
