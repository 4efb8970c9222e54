/* GET requests to the hub, on libcurl. */
#ifndef MOE_CLI_HUB_CLIENT_H
#define MOE_CLI_HUB_CLIENT_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct moe_hub_client moe_hub_client;

/* Takes the bytes of a body from `offset` on. A server that cannot resume starts again from 0. */
typedef moe_status moe_hub_sink(void *context, uint64_t offset, const char *bytes, size_t length, moe_error *err);

/* Reads HF_ENDPOINT and HF_TOKEN. The token goes to the endpoint's scheme, host and port, and nowhere else. */
moe_status moe_hub_client_open(moe_hub_client **out, moe_error *err);

/* Accepts NULL. */
void moe_hub_client_close(moe_hub_client *h);

/* `target` is a URL's path and query, after the endpoint's. Messages call it `name`. A failure that may pass, such as
 * a broken connection, is MOE_ESYSTEM; a refusal is MOE_EINPUT; a sink's failure is passed on. */
moe_status moe_hub_client_get(moe_hub_client *h, const char *target, const char *name, uint64_t offset,
                              moe_hub_sink *sink, void *context, moe_error *err);

/* The target of the page after the one just fetched, or NULL. Valid until the next request is over. */
moe_status moe_hub_client_next_page(moe_hub_client *h, const char **target, moe_error *err);

#endif
