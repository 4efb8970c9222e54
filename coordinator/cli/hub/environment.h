/* The variables and the token file that the hub's own client, huggingface_hub, heeds. */
#ifndef MOE_CLI_HUB_ENVIRONMENT_H
#define MOE_CLI_HUB_ENVIRONMENT_H

#include "base/error.h"

#include <limits.h>

enum { MOE_HUB_TOKEN_BYTES = 8192 };

typedef struct {
    char endpoint[PATH_MAX];         /* without a final slash */
    char token[MOE_HUB_TOKEN_BYTES]; /* empty if there is none */
    char remedy[PATH_MAX + 64];      /* what to tell a user whom the hub refuses */
    const char *ca_variable;         /* the one that names a file of certificates; may be NULL */
    const char *ca_file, *ca_folder; /* may be NULL */
    long stall_timeout_s;
} moe_hub_environment;

moe_status moe_hub_read_environment(moe_hub_environment *out, moe_error *err);

/* The name of the variable that forbids the network, or NULL. */
const char *moe_hub_offline_variable(void);

#endif
