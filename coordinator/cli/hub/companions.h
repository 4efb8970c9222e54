/* Tells models from the other GGUF files of a repository: drafters, projectors, adapters, importance matrices and
 * vocabularies. */
#ifndef MOE_CLI_HUB_COMPANIONS_H
#define MOE_CLI_HUB_COMPANIONS_H

#include <stddef.h>

typedef struct {
    const char *path; /* of its first part */
    double bytes;     /* of all parts */
} moe_hub_gguf;

/* Removes the companions from `files`, and returns how many files remain. `repo` is OWNER/REPO. */
size_t moe_hub_drop_companions(const char *repo, moe_hub_gguf *files, size_t count);

#endif
