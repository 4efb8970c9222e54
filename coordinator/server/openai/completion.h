/* Answers /v1/chat/completions and /v1/completions, for the server and for batches alike. */
#ifndef MOE_SERVER_OPENAI_COMPLETION_H
#define MOE_SERVER_OPENAI_COMPLETION_H

#include "base/bytes.h"
#include "coordinator/server/openai/request.h"

/* Where an answer goes. The calls come from the starting thread or the runtime's, one at a time. */
typedef struct {
    void *context;
    const atomic_bool *cancel; /* may be NULL */

    /* Takes whole server-sent events. If it is NULL, a request to stream is refused. */
    void (*send_events)(void *context, const moe_bytes *events);

    /* The last call, made exactly once. `body` is JSON, unless it has `failed`; NULL if events were sent instead. */
    void (*finish)(void *context, int http_status, const moe_bytes *body);
} moe_sink;

/* Checks the request and hands it to the scheduler, or refuses it through the sink. Does not keep `body`. */
void moe_completion_start(const moe_service *service, moe_endpoint endpoint, const json_t *body, const moe_sink *sink);

#endif
