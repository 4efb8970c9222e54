/* GET requests to the hub, on libcurl. A request whose failure may pass is tried again, as by the hub's own client. */
#ifndef MOE_CLI_HUB_CLIENT_H
#define MOE_CLI_HUB_CLIENT_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct moe_hub_client moe_hub_client;

/* Takes the bytes of a body from `offset` on. A body that cannot be resumed starts again from 0. */
typedef moe_status moe_hub_sink(void *context, uint64_t offset, const char *bytes, size_t length, moe_error *err);

typedef struct {
    const char *target;     /* a URL's path and query, after the endpoint's */
    const char *name;       /* for messages */
    uint64_t offset, bytes; /* where to start in a file, and its size; both 0 for an answer of the API */
    bool may_be_missing;    /* HTTP 404 then counts as an empty answer */
    moe_hub_sink *sink;
    void *context;
} moe_hub_request;

/* Reads the environment. The token goes to the endpoint's scheme, host and port, and nowhere else. */
moe_status moe_hub_client_open(moe_hub_client **out, moe_error *err);

/* Accepts NULL. */
void moe_hub_client_close(moe_hub_client *h);

/* Gives the sink all of the body, or fails. A sink's failure is passed on. */
moe_status moe_hub_client_get(moe_hub_client *h, const moe_hub_request *request, moe_error *err);

/* The target of the page after the one just fetched, or NULL. Valid until the next call. */
moe_status moe_hub_client_next_page(moe_hub_client *h, const char **target, moe_error *err);

#endif
