/* Answers /v1/chat/completions and /v1/completions, for the server and for batches alike. */
#ifndef MOE_SERVER_OPENAI_COMPLETION_H
#define MOE_SERVER_OPENAI_COMPLETION_H

#include "coordinator/server/openai/request.h"

/* Checks the request and starts to generate, or refuses it through the sink. Does not keep `body`.
 * All memory is charged to the thread's account, which the sink's `finish` may close: do not use it after this. */
void moe_completion_start(const moe_service *service, moe_endpoint endpoint, const json_t *body, const moe_sink *sink);

#endif
