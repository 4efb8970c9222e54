/*
 * The threads that parse, render and tokenize requests. The time for that grows with the body, so requests wait in
 * three queues by size, and the larger ones may never take all threads. Private to this folder.
 */
#ifndef MOE_SERVER_PREPARERS_H
#define MOE_SERVER_PREPARERS_H

#include "coordinator/server/routes.h"

typedef struct moe_preparers moe_preparers;

/* Borrows `routes`. Close it after a failure too. */
moe_status moe_preparers_open(const moe_routes *routes, moe_preparers **out, moe_error *err);

/* Accepts NULL. Waits until all requests have been handled. */
void moe_preparers_close(moe_preparers *p);

/* Has a thread pass it to moe_routes_handle. A connection has at most one request here. */
void moe_preparers_add(moe_preparers *p, moe_http_call *call, const moe_http_request *request);

#endif
